package redislocks

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

// Redis has no imports, so each script is joined from the files that it needs.
var (
	//go:embed layout.lua
	layoutSource string
	//go:embed backup.lua
	backupSource string
	//go:embed name.lua
	nameSource string
	//go:embed verbs.lua
	verbsSource string
	//go:embed batch.lua
	batchSource string
	//go:embed contended.lua
	contendedSource string
	//go:embed data.lua
	dataSource string
	//go:embed renew.lua
	renewSource string
	//go:embed checkbackup.lua
	checkBackupSource string
	//go:embed inspect.lua
	inspectSource string

	batchScript       = NewBatchScript("return runBatch()")
	dataScript        = NewBatchScript(HolderSource, dataSource)
	renewScript       = redisio.NewScript(layoutSource, backupSource, nameSource, renewSource)
	checkBackupScript = redisio.NewScript(layoutSource, backupSource, checkBackupSource)
	inspectScript     = redisio.NewScript(inspectSource)
)

// HolderSource is holder.lua, for a script that checks a [Holder].
//
//go:embed holder.lua
var HolderSource string

// NewBatchScript returns a script whose last parts call batch.lua.
func NewBatchScript(parts ...string) *redisio.Script {
	return redisio.NewScript(append([]string{
		loader("loadBackup", "openBackup", backupSource),
		loader("loadContended", "runContended", nameSource, verbsSource, contendedSource),
		layoutSource, batchSource,
	}, parts...)...)
}

// loader wraps files in a Lua function that runs them and returns export. Defining their
// functions at each run would be a fifth of what a lone lock costs Redis. The wrapper has
// its own layout.lua, since a function that uses outer locals costs more to define.
func loader(name, export string, files ...string) string {
	return fmt.Sprintf("local function %s()\n%s\n%s\nreturn %s\nend", name, layoutSource, strings.Join(files, "\n"), export)
}
