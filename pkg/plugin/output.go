package plugin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

var formats = []string{"text", "wide", "json", "yaml"}

// output is the value of -o.
type output struct {
	format string
	// yaml lives on, because it puts a line between the documents of a watch.
	yaml printers.YAMLPrinter
}

func (o *output) choose(format string) error {
	if o.format = strings.ToLower(strings.TrimSpace(format)); !slices.Contains(formats, o.format) {
		return fmt.Errorf("--output is %q, but must be one of %q", format, formats)
	}
	return nil
}

// A result is a command's. Its JSON form is a promise to scripts.
type result interface{ print(io.Writer) }

func (s *session) show(w io.Writer, r result) error {
	if s.output.format == "text" || s.output.format == "wide" {
		table := printers.GetNewTabWriter(w)
		r.print(table)
		return table.Flush()
	}
	raw, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if s.output.format == "yaml" {
		return s.output.yaml.PrintObj(&runtime.Unknown{Raw: raw}, w)
	}
	return new(printers.JSONPrinter).PrintObj(&runtime.Unknown{Raw: raw}, w)
}

// printLine and printRow keep text from the cluster from steering the terminal.
func printLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, text.Clean(fmt.Sprintf(format, args...)))
}

func printRow(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(text.Clean(cell), "-")
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}

// paragraphs puts an empty line between the parts of an output.
type paragraphs struct {
	w     io.Writer
	begun bool
}

func (p *paragraphs) next() io.Writer {
	if p.begun {
		fmt.Fprintln(p.w)
	}
	p.begun = true
	return p.w
}

func (p *paragraphs) lines(lines ...string) {
	if len(lines) > 0 {
		p.next()
	}
	for _, line := range lines {
		printLine(p.w, "%s", line)
	}
}
