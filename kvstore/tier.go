package kvstore

// Tier is a place where a page can be.
type Tier uint8

// The tiers, fastest first. They have the same numbers in the protocol.
const (
	None Tier = iota
	Device
	RAM
	Disk
	// Peer is another host's store. No store reports it.
	Peer
)

// String returns the name that flags, metrics and responses use.
func (t Tier) String() string {
	switch t {
	case Device:
		return "device"
	case RAM:
		return "ram"
	case Disk:
		return "disk"
	case Peer:
		return "peer"
	}
	return "none"
}
