package split

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The patterns that have a hand-written scanner.
const (
	GPT2   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	Llama3 = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	Qwen2  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	Qwen35 = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// scanners return the length of the match at the start of a non-empty text.
// These patterns match everywhere, so there are no gaps.
var scanners = map[string]func(s string) int{
	GPT2:   scanGPT2,
	O200K:  scanO200K,
	Llama3: func(s string) int { return scanLlama3(s, 3, false) },
	Qwen2:  func(s string) int { return scanLlama3(s, 1, false) },
	Qwen35: func(s string) int { return scanLlama3(s, 1, true) },
}

type class uint8

const (
	other class = iota
	letter
	number
	space
	end // of the text
)

func classOf(r rune) class {
	switch {
	case unicode.IsLetter(r):
		return letter
	case unicode.IsNumber(r):
		return number
	case unicode.IsSpace(r):
		return space
	}
	return other
}

var asciiClass = func() (t [utf8.RuneSelf]class) {
	for r := range t {
		t[r] = classOf(rune(r))
	}
	return t
}()

// peek returns the class and length of the character at s[i].
func peek(s string, i int) (class, int) { return peekWith(s, i, false) }

// peekWith is peek, but may count combining marks as letters.
func peekWith(s string, i int, marks bool) (class, int) {
	if i >= len(s) {
		return end, 0
	}
	if s[i] < utf8.RuneSelf {
		return asciiClass[s[i]], 1
	}
	r, n := utf8.DecodeRuneInString(s[i:])
	if marks && unicode.IsMark(r) {
		return letter, n
	}
	return classOf(r), n
}

// skip returns the end of the run of class c that starts at s[i].
func skip(s string, i int, c class) int { return skipWith(s, i, c, false) }

// skipWith is skip, but may count combining marks as letters.
func skipWith(s string, i int, c class, marks bool) int {
	for {
		for i < len(s) && s[i] < utf8.RuneSelf && asciiClass[s[i]] == c {
			i++
		}
		got, n := peekWith(s, i, marks)
		if got != c {
			return i
		}
		i += n
	}
}

// contraction matches 's|'t|'re|'ve|'m|'ll|'d and returns 0 if it fails.
func contraction(s string, anyCase bool) int {
	if s[0] != '\'' {
		return 0
	}
	// U+017F is the one letter outside ASCII that folds to any of these.
	if anyCase && strings.HasPrefix(s[1:], "ſ") {
		return len("'ſ")
	}
	for _, c := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
		if len(s) >= len(c) && (s[:len(c)] == c || anyCase && strings.EqualFold(s[:len(c)], c)) {
			return len(c)
		}
	}
	return 0
}

// spaces matches \s+(?!\S)|\s+, given that the run of spaces is s[:n].
func spaces(s string, n int) int {
	if _, last := utf8.DecodeLastRuneInString(s[:n]); n < len(s) && n > last {
		return n - last
	}
	return n
}

func scanGPT2(s string) int {
	if n := contraction(s, false); n > 0 {
		return n
	}
	i := 0
	if s[0] == ' ' {
		i = 1
	}
	if c, n := peek(s, i); c != space && c != end {
		return skip(s, i+n, c)
	}
	return spaces(s, skip(s, 0, space))
}

func scanLlama3(s string, maxDigits int, marks bool) int {
	if n := contraction(s, true); n > 0 {
		return n
	}
	first, i := peekWith(s, 0, marks)
	if first == letter {
		return skipWith(s, i, letter, marks)
	}
	if first == number {
		for range maxDigits - 1 {
			if c, n := peek(s, i); c == number {
				i += n
			}
		}
		return i
	}
	second, _ := peekWith(s, i, marks)
	if second == letter && !isNewline(s[0]) {
		return skipWith(s, i, letter, marks)
	}
	if first == other || s[0] == ' ' && second == other {
		i = skipWith(s, i, other, marks)
		for i < len(s) && isNewline(s[i]) {
			i++
		}
		return i
	}
	return lineOrSpaces(s)
}

// lineOrSpaces matches \s*[\r\n]+|\s+(?!\S)|\s+ in a text that starts with a space.
func lineOrSpaces(s string) int {
	n := skip(s, 0, space)
	for j := n; j > 0; j-- {
		if isNewline(s[j-1]) {
			return j
		}
	}
	return spaces(s, n)
}

func isNewline(b byte) bool { return b == '\n' || b == '\r' }
