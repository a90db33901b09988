package sale

import (
	"embed"
	"regexp"
	"slices"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

//go:embed lua
var luaFiles embed.FS

var (
	buyScript         = newScript("buy")
	moveScript        = newScript("move")
	refundScript      = newScript("refund")
	listScript        = newScript("list")
	restockScript     = newScript("restock")
	summaryScript     = newScript("summary")
	debitScript       = newScript("debit")
	creditScript      = newScript("credit")
	settingsScript    = newScript("settings")
	serverScript      = newScript("server")
	storeScript       = newScript("store")
	scanScript        = newScript("scan")
	loadScript        = newScript("load")
	removeScript      = newScript("remove")
	readScript        = newScript("read")
	acknowledgeScript = newScript("acknowledge")
	changeGroupScript = newScript("change_group")
	catalogScript     = newScript("catalog")
)

// luaImport is a line of a file's header that says which names it takes from another file.
var luaImport = regexp.MustCompile(`-- From (\w+)\.lua:`)

// newScript puts before a file those that it imports, since Redis has no require.
func newScript(name string) *redisio.Script {
	return redisio.NewScriptFunc(func() []string { return appendLua(nil, name) })
}

func appendLua(sources []string, name string) []string {
	file, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	source := string(file)
	if slices.Contains(sources, source) {
		return sources
	}
	for _, imported := range luaImport.FindAllStringSubmatch(source, -1) {
		sources = appendLua(sources, imported[1])
	}
	return append(sources, source)
}
