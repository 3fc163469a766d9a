package split

import (
	"cmp"
	"unicode"
	"unicode/utf8"
)

// O200K is the pattern of gpt-oss. It also starts a word at each capital that follows a small letter.
const O200K = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
	`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
	`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`

// peekCase reports whether O200K takes the character at s[i] for a capital and for a small
// letter, and returns its length. Marks and letters without case are both.
func peekCase(s string, i int) (capital, small bool, n int) {
	if i >= len(s) {
		return false, false, 0
	}
	if c := s[i]; c < utf8.RuneSelf {
		return 'A' <= c && c <= 'Z', 'a' <= c && c <= 'z', 1
	}
	r, n := utf8.DecodeRuneInString(s[i:])
	if unicode.In(r, unicode.Lo, unicode.Lm, unicode.M) {
		return true, true, n
	}
	return unicode.In(r, unicode.Lu, unicode.Lt), unicode.IsLower(r), n
}

// casedWord returns the ends of two matches at s[i], each zero if it fails: of any capitals
// and then small letters, and of capitals alone.
func casedWord(s string, i int) (smallEnd, capitalsEnd int) {
	capital, small, n := peekCase(s, i)
	for ; capital; capital, small, n = peekCase(s, i) {
		i += n
		capitalsEnd = i
		if small {
			smallEnd = i
		}
	}
	for ; small; _, small, n = peekCase(s, i) {
		i += n
		smallEnd = i
	}
	return smallEnd, capitalsEnd
}

func scanO200K(s string) int {
	first, i := peek(s, 0)
	if first == number {
		return scanLlama3(s, 3, false)
	}
	var smallEnd, capitalsEnd int
	if first == letter {
		smallEnd, capitalsEnd = casedWord(s, 0)
	} else if !isNewline(s[0]) {
		smallEnd, capitalsEnd = casedWord(s, i)
		// A mark that cannot lead a word with a small letter is such a word itself.
		if _, isMark, _ := peekCase(s, 0); isMark && smallEnd == 0 {
			smallEnd = i
		}
	}
	wordEnd := cmp.Or(smallEnd, capitalsEnd)
	if wordEnd == len(s) {
		return wordEnd
	}
	if wordEnd > 0 {
		return wordEnd + contraction(s[wordEnd:], true)
	}
	if second, _ := peek(s, i); first == other || s[0] == ' ' && second == other {
		i = skip(s, i, other)
		for i < len(s) && (isNewline(s[i]) || s[i] == '/') {
			i++
		}
		return i
	}
	return lineOrSpaces(s)
}
