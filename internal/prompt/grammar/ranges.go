package grammar

import (
	"cmp"
	"encoding/binary"
	"slices"
	"unicode"
)

// A set of characters is a sorted list of pairs: the first and last of each range.

var surrogates = []rune{0xd800, 0xdfff}

func inverse(ranges []rune) (out []rune) {
	from := rune(0)
	for i := 0; i < len(ranges); i += 2 {
		if from < ranges[i] {
			out = append(out, from, ranges[i]-1)
		}
		from = ranges[i+1] + 1
	}
	if from <= unicode.MaxRune {
		out = append(out, from, unicode.MaxRune)
	}
	return out
}

func intersection(a, b []rune) (out []rune) {
	for len(a) > 0 && len(b) > 0 {
		if first, last := max(a[0], b[0]), min(a[1], b[1]); first <= last {
			out = append(out, first, last)
		}
		if a[1] < b[1] {
			a = a[2:]
		} else {
			b = b[2:]
		}
	}
	return out
}

func union(a, b []rune) []rune { return inverse(intersection(inverse(a), inverse(b))) }

// newChar returns nil if the ranges have no character that a string can hold.
func newChar(ranges []rune) *char {
	c := &char{ranges: ranges}
	if some, _ := c.holds(0, unicode.MaxRune); !some {
		return nil
	}
	return c
}

// size counts the characters that a string can hold.
func (c *char) size() (n int64) {
	ranges := intersection(c.ranges, inverse(surrogates))
	for i := 0; i < len(ranges); i += 2 {
		n += int64(ranges[i+1]-ranges[i]) + 1
	}
	return n
}

// merged returns the set that some ranges make, which may overlap and come in any order.
func merged(members [][2]rune) (out []rune) {
	slices.SortFunc(members, func(a, b [2]rune) int { return cmp.Compare(a[0], b[0]) })
	for _, m := range members {
		out = appendRange(out, m[0], m[1])
	}
	return out
}

// appendRange adds a range that starts no earlier than any in the set.
func appendRange(ranges []rune, first, last rune) []rune {
	if n := len(ranges); n > 0 && first <= ranges[n-1]+1 {
		ranges[n-1] = max(ranges[n-1], last)
		return ranges
	}
	return append(ranges, first, last)
}

// charPart is the characters that are within some sets, given by their indexes, and no others.
type charPart struct {
	char   *char
	within []int32
}

// partition splits sets into parts that share no character. It gives up once afford refuses some work.
func partition(sets []*char, afford func(work int) bool) (parts []charPart) {
	if len(sets) == 1 {
		return []charPart{{sets[0], []int32{0}}}
	}
	// Between two neighbouring borders, all characters are within the same sets.
	var borders []rune
	for _, set := range sets {
		if !afford(4 * len(set.ranges)) {
			return nil
		}
		for r := range slices.Chunk(set.ranges, 2) {
			borders = append(borders, r[0], r[1]+1)
		}
	}
	slices.Sort(borders)
	borders = slices.Compact(borders)
	within := make([][]int32, len(borders))
	for i, set := range sets {
		for r := range slices.Chunk(set.ranges, 2) {
			from, _ := slices.BinarySearch(borders, r[0])
			to, _ := slices.BinarySearch(borders, r[1]+1)
			if !afford(to - from) {
				return nil
			}
			for j := from; j < to; j++ {
				within[j] = append(within[j], int32(i))
			}
		}
	}
	byKey := map[string]*char{}
	for j, members := range within {
		if len(members) == 0 {
			continue
		}
		var key []byte
		for _, i := range members {
			key = binary.AppendVarint(key, int64(i))
		}
		part := byKey[string(key)]
		if part == nil {
			part = &char{}
			byKey[string(key)] = part
			parts = append(parts, charPart{part, members})
		}
		part.ranges = appendRange(part.ranges, borders[j], borders[j+1]-1)
	}
	return slices.DeleteFunc(parts, func(p charPart) bool { return newChar(p.char.ranges) == nil })
}
