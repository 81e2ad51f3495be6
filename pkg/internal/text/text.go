// Package text makes words from a driver or a user safe to store and print.
package text

import (
	"strings"
	"unicode"
)

// MessageLimit is the API server's limit, in bytes, on an error in a
// VolumeAttachment's status. Events keep to it too.
const MessageLimit = 1024

// Clean returns s as one line of printable UTF-8, of at most MessageLimit bytes.
func Clean(s string) string {
	s = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s)
	if len(s) <= MessageLimit {
		return s
	}
	const cut = "..."
	return strings.ToValidUTF8(s[:MessageLimit-len(cut)], "") + cut
}
