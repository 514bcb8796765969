package document

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf16"
)

const (
	maxBytes = 16 << 20
	tooLarge = "the file is larger than 16 MiB"
)

// Read returns the text of the file at path, or an error if it is too large.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var text strings.Builder
	if _, err := io.Copy(&text, io.LimitReader(file, maxBytes+1)); err != nil {
		return "", err
	}
	if text.Len() > maxBytes {
		return "", fmt.Errorf("%s: %s: keep so many limits in a database, and pass them to Draw.Under", path, tooLarge)
	}
	return text.String(), nil
}

// toUTF8 returns text in UTF-8 with no byte order mark. Windows PowerShell writes UTF-16.
func toUTF8(text string) string {
	var order binary.ByteOrder
	switch {
	case strings.HasPrefix(text, "\xff\xfe"):
		order = binary.LittleEndian
	case strings.HasPrefix(text, "\xfe\xff"):
		order = binary.BigEndian
	default:
		return strings.TrimPrefix(text, "\ufeff")
	}
	raw := []byte(text[2:])
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16(raw[2*i:])
	}
	return string(utf16.Decode(units))
}

// unindentBlanksAndComments removes the indentation of blank lines and comments, where the YAML parser refuses a tab.
func unindentBlanksAndComments(text string) string {
	var trimmed strings.Builder
	for line := range strings.Lines(text) {
		if rest := strings.TrimLeft(line, " \t"); strings.TrimSpace(rest) == "" || rest[0] == '#' {
			line = rest
		}
		trimmed.WriteString(line)
	}
	return trimmed.String()
}

var (
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

	// jsonEscape matches a surrogate pair, or else the first two bytes of an escape.
	jsonEscape = regexp.MustCompile(`\\(u[dD][89abAB]..\\u[dD][c-fC-F]..|.)`)
)

// toYAML rewrites the parts of JSON that the YAML parser refuses: tabs outside the braces,
// surrogate pairs, and the escaped slash of "100\/min". Each name keeps its line and column.
func toYAML(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	if text = strings.ReplaceAll(text, "\t", " "); !strings.Contains(text, `\`) {
		return text
	}
	return jsonString.ReplaceAllStringFunc(text, func(quoted string) string {
		shorter := jsonEscape.ReplaceAllStringFunc(quoted, toYAMLEscape)
		return shorter + strings.Repeat(" ", len(quoted)-len(shorter))
	})
}

func toYAMLEscape(escape string) string {
	if escape == `\/` {
		return "/"
	}
	var high, low rune
	if _, err := fmt.Sscanf(escape, `\u%4x\u%4x`, &high, &low); err == nil {
		return fmt.Sprintf(`\U%08x`, utf16.DecodeRune(high, low))
	}
	return escape
}
