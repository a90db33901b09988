package sale

// LuaSource lets tests aim a fault at one script.
var LuaSource = luaSource
