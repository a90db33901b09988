package redislocks

import (
	"embed"
	"regexp"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

//go:embed *.lua
var luaFiles embed.FS

var (
	batchScript       = NewScript("--include batch.lua", "return runBatch()")
	dataScript        = NewScript("--include data.lua")
	renewScript       = NewScript("--include renew.lua")
	checkBackupScript = NewScript("--include checkbackup.lua")
	inspectScript     = NewScript("--include inspect.lua")
)

// NewScript joins parts. Redis has no imports, so a line such as "--include layout.lua"
// is replaced by that file of this package. It panics if there is none.
func NewScript(parts ...string) *redisio.Script {
	for i := range parts {
		parts[i] = withIncludes(parts[i])
	}
	return redisio.NewScript(parts...)
}

var includeLine = regexp.MustCompile(`(?m)^ *--include (\S+)`)

func withIncludes(source string) string {
	return includeLine.ReplaceAllStringFunc(source, func(line string) string {
		included, err := luaFiles.ReadFile(includeLine.FindStringSubmatch(line)[1])
		if err != nil {
			panic(err)
		}
		return withIncludes(string(included))
	})
}
