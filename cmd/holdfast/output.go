package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// withJSON gives a command the --json flag that [show] reads.
func withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().Bool("json", false, "print JSON, for programs")
	return command
}

// show prints value as JSON if the command has --json set, and otherwise the
// rows that forPeople adds to a table.
func show(command *cobra.Command, value any, forPeople func(*table)) error {
	if asJSON, _ := command.Flags().GetBool("json"); asJSON {
		return writeJSON(command.OutOrStdout(), value)
	}
	out := bufio.NewWriter(command.OutOrStdout())
	t := table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	forPeople(&t)
	if err := t.columns.Flush(); err != nil {
		return err
	}
	return out.Flush()
}

// table aligns rows in columns. A row of one cell, or none, starts new columns.
type table struct{ columns *tabwriter.Writer }

// row adds the cells as fmt.Sprint has them, made [printable].
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		text, isText := cell.(string)
		if !isText {
			text = fmt.Sprint(cell)
		}
		texts[i] = printable(text)
	}
	_, _ = io.WriteString(t.columns, strings.Join(texts, "\t")+"\n") // Flush reports it
}

// printable returns text, or its Go string literal if it has anything that a
// terminal would act on or hide.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, isUnprintable) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

func isUnprintable(r rune) bool { return r < ' ' || r > '~' && !unicode.IsGraphic(r) }

// writeJSON writes one line. It also escapes the control characters that JSON
// allows raw, since it too is often read in a terminal.
func writeJSON(w io.Writer, value any) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	out, rest := bufio.NewWriter(w), encoded.Bytes()
	for {
		at := bytes.IndexFunc(rest, isUnprintable) // at the latest, the final newline
		r, size := utf8.DecodeRune(rest[at:])
		if r == '\n' {
			_, _ = out.Write(rest) // Flush reports it
			return out.Flush()
		}
		_, _ = out.Write(rest[:at])
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
		rest = rest[at+size:]
	}
}
