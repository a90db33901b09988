package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"os"

	"github.com/dustin/go-humanize"
)

//go:embed chart.svg.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// charted is a load, and holdfast's result and the fastest peer's under it.
type charted struct {
	load       string
	ours, peer result
}

// writeChart draws the loads as pairs of bars on one scale.
func writeChart(path string, loads []charted) error {
	const top, loadHeight, barHeight, longestBar = 38, 42, 17, 330
	type bar struct {
		Y, Width    int
		Fill, Label string
	}
	type pair struct {
		Y    int
		Name string
		Bars [2]bar
	}
	var highest float64
	for _, l := range loads {
		highest = max(highest, l.ours.rate, l.peer.rate)
	}
	barOf := func(r result, y int, fill, note string) bar {
		return bar{y, max(1, int(r.rate/highest*longestBar)), fill, humanize.Comma(int64(r.rate)) + " " + r.name + note}
	}
	pairs := make([]pair, len(loads))
	for i, l := range loads {
		pairs[i] = pair{top + i*loadHeight, l.load, [2]bar{
			barOf(l.ours, 0, "#1f6feb", fmt.Sprintf(" (%.1fx)", l.ours.rate/l.peer.rate)), barOf(l.peer, barHeight, "#a8b1ba", ""),
		}}
	}
	var svg bytes.Buffer
	if err := chartTemplate.Execute(&svg, map[string]any{"Height": top + len(loads)*loadHeight, "Loads": pairs}); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
