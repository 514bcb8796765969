package document

import "strings"

// CheckNotCut returns an error if d seems to be half-written: it stops in the middle of a line that is
// complete in before, the Text of an earlier document. That happens when a writer dies, and the result
// can be valid, as when "10/month" is cut to "10/m".
//
// A missing last newline is not enough to go by, since many editors save none.
func (d *Document) CheckNotCut(before string) error {
	last := strings.TrimRight(d.Text[strings.LastIndexByte(d.Text, '\n')+1:], blanks)
	if last == "" || d.braced {
		return nil
	}
	cut := false
	for line := range strings.Lines(before) {
		if rest, ok := strings.CutPrefix(line, last); ok {
			if strings.Trim(rest, blanks) == "" {
				return nil // the line was there as it is
			}
			cut = cut || strings.HasSuffix(rest, "\n")
		}
	}
	if !cut {
		return nil
	}
	return errorAt(d.path, strings.Count(d.Text, "\n")+1,
		"the file seems to be cut short, as it stops within a line of the last good one: write the rest, or end it with a newline if it is complete")
}

const blanks = " \t\r\n"
