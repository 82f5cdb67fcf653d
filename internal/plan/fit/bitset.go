package fit

import "math/bits"

// bitset is a set of small numbers that is cheap to copy and compare.
type bitset []uint64

// newBitset returns an empty set that can hold the numbers below size.
func newBitset(size int) bitset { return make(bitset, (size+63)/64) }

func (b bitset) set(i int) { b[i/64] |= 1 << (i % 64) }

func (b bitset) has(i int) bool { return b[i/64]&(1<<(i%64)) != 0 }

// len returns how many numbers are in the set.
func (b bitset) len() int {
	count := 0
	for _, word := range b {
		count += bits.OnesCount64(word)
	}
	return count
}

// list returns the numbers in the set, in order.
func (b bitset) list() []int {
	numbers := make([]int, 0, b.len())
	for i, word := range b {
		for ; word != 0; word &= word - 1 {
			numbers = append(numbers, i*64+bits.TrailingZeros64(word))
		}
	}
	return numbers
}

// isSubsetOf reports whether every number in the set is also in another of the same size.
func (b bitset) isSubsetOf(other bitset) bool {
	for i, word := range b {
		if word&^other[i] != 0 {
			return false
		}
	}
	return true
}
