package main

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

// zonedTime is a time flag that never guesses a zone.
type zonedTime time.Time

// timeSpelling captures the date's three parts, the time of day and the zone.
var timeSpelling = regexp.MustCompile(`^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:(?:T|\s+)(\d\d?:\d\d)(:\d\d(?:\.\d+)?)?)?\s*(.*)$`)

var zoneSpelling = regexp.MustCompile(`^(?:Z|UTC|GMT|(?:UTC|GMT)?([+-])(\d\d?)(?::?([0-5]\d))?(?:\s+[A-Z]{3,5})?)$`)

func (z *zonedTime) Type() string { return "time" }

func (z *zonedTime) String() string {
	if time.Time(*z).IsZero() {
		return ""
	}
	return time.Time(*z).Format(time.RFC3339Nano)
}

func (z *zonedTime) Set(text string) error {
	const example = ", as in 2030-11-11T00:00:00+08:00 or \"2030-11-11 00:00 UTC\""
	parts := timeSpelling.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil || parts[4] == "" {
		return errors.New("it must be year-month-day, a 24-hour time and a zone" + example)
	}
	zone := zoneSpelling.FindStringSubmatch(parts[6])
	if zone == nil {
		return errors.New("it needs a time zone, as UTC or an offset" + example)
	}
	offset := "Z"
	if zone[1] != "" {
		offset = zone[1] + strings.Repeat("0", 2-len(zone[2])) + zone[2] + (zone[3] + "00")[:2]
	}
	layout := "2006 1 2 15:04Z0700"
	if parts[5] != "" {
		layout = "2006 1 2 15:04:05Z0700"
	}
	moment, err := time.Parse(layout, strings.Join(parts[1:5], " ")+parts[5]+offset)
	if failure, ok := errors.AsType[*time.ParseError](err); ok {
		return errors.New("there is no such time" + failure.Message)
	}
	*z = zonedTime(moment)
	return err
}
