package urlpart

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// Reader takes the value of one parameter.
type Reader func(value string) error

// ReadQuery gives each parameter to the reader that find returns for its name, in
// lower case. A name that find refuses is never quoted here.
func ReadQuery(rawQuery string, find func(name string) (Reader, error)) error {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return errors.New("its parameters must look like ?NAME=VALUE&NAME=VALUE, percent-encoded")
	}
	seen := map[string]bool{}
	for _, written := range slices.Sorted(maps.Keys(query)) {
		name := strings.ToLower(strings.TrimSpace(written))
		read, err := find(name)
		if err != nil {
			return err
		}
		if seen[name] || len(query[written]) > 1 {
			return fmt.Errorf("the parameter %s is given twice", name)
		}
		if err := read(query.Get(written)); err != nil {
			return fmt.Errorf("the parameter %s: %w", name, err)
		}
		seen[name] = true
	}
	return nil
}

// Text reads a parameter that may not be empty.
func Text(target *string) Reader {
	return func(value string) error {
		if *target = value; value == "" {
			return errors.New("it is empty")
		}
		return nil
	}
}

// Flag reads a parameter that is true or false.
func Flag(target *bool) Reader {
	return func(value string) error {
		switch strings.ToLower(strings.TrimSpace(value)) {
		case "true", "1", "yes", "on":
			*target = true
		case "false", "0", "no", "off":
			*target = false
		default:
			return errors.New("it must be true or false")
		}
		return nil
	}
}
