package chat

import "hash/maphash"

var placeSeed = maphash.MakeSeed()

// places returns a hash of the conversation before each message, and then one of all of it.
// The place of a reply is thus the last place of the request that it answered.
// It leaves out what clients change when they send a turn again: ids, arguments and reasoning.
func places(r Request) []uint64 {
	all := make([]uint64, 0, len(r.Messages)+1)
	place := maphash.String(placeSeed, r.Salt)
	for i, m := range r.Messages {
		all = append(all, place)
		if m.Role == "system" && i > 0 {
			continue // a reminder, which the client may not send again
		}
		place = maphash.Comparable(placeSeed, struct {
			before        uint64
			role, content string
		}{place, m.Role, m.Content})
	}
	return append(all, place)
}
