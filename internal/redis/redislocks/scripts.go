package redislocks

import (
	"embed"
	"strings"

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
// is replaced by that file of this package. Its first use panics if there is none.
func NewScript(parts ...string) *redisio.Script {
	return redisio.NewScriptFunc(func() []string { return []string{withIncludes(strings.Join(parts, "\n"))} })
}

func withIncludes(source string) string {
	var whole strings.Builder
	for line := range strings.Lines(source) {
		if name, includes := strings.CutPrefix(strings.TrimSpace(line), "--include "); includes {
			file, err := luaFiles.ReadFile(name)
			if err != nil {
				panic(err)
			}
			line = withIncludes(string(file)) + "\n"
		}
		whole.WriteString(line)
	}
	return whole.String()
}
