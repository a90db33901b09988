package sale

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
)

// An order's id is SALE.INCARNATION.SEGMENT.TOKEN, and needs no escaping in a URL.
const (
	incarnationLength = 8
	tokenLength       = 22
	callIDLength      = 6
	maxOrderIDLength  = 3*MaxIDLength + incarnationLength + tokenLength + len("..64.")

	alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
)

type orderID struct {
	sale, incarnation string
	segment           int
	token             string
}

func (id orderID) String() string {
	return escape(id.sale) + "." + id.incarnation + "." + strconv.Itoa(id.segment) + "." + id.token
}

func parseOrderID(text string) (orderID, error) {
	if len(text) > maxOrderIDLength {
		return orderID{}, fmt.Errorf("%w: an id of %d bytes is too long", ErrUnknownOrder, len(text))
	}
	if parts := strings.Split(text, "."); len(parts) == 4 {
		// What fails to parse does not print as the same text.
		sale, _ := url.PathUnescape(strings.ReplaceAll(parts[0], "~", "%"))
		segment, _ := strconv.ParseUint(parts[2], 10, 8)
		id := orderID{sale, parts[1], int(segment), parts[3]}
		if checkSaleID(sale) == nil && isBase64URL(id.incarnation, incarnationLength) && id.segment < MaxSegments &&
			isBase64URL(id.token, tokenLength) && id.String() == text {
			return id, nil
		}
	}
	return orderID{}, fmt.Errorf("%w: %q is not an order id", ErrUnknownOrder, text)
}

// inAlphabet is a table, because comparisons branch unpredictably on a random token.
var inAlphabet = func() (in [256]bool) {
	for _, c := range []byte(alphabet) {
		in[c] = true
	}
	return in
}()

func isBase64URL(text string, length int) bool {
	for i := range len(text) {
		if !inAlphabet[text[i]] {
			return false
		}
	}
	return len(text) == length
}

// escape writes each byte outside the alphabet as ~XX.
func escape(id string) string {
	if isBase64URL(id, len(id)) {
		return id
	}
	var escaped []byte
	for _, c := range []byte(id) {
		if inAlphabet[c] {
			escaped = append(escaped, c)
		} else {
			escaped = fmt.Appendf(escaped, "~%02X", c)
		}
	}
	return string(escaped)
}

// appendToken appends the name of the order that buyer makes with key.
func appendToken(to []byte, buyer, key string) []byte {
	text := make([]byte, 0, 128)
	digest := sha256.Sum256(append(append(append(text, buyer...), 0), key...))
	return base64.RawURLEncoding.AppendEncode(to, digest[:16])
}

func appendRandom(to []byte, length int) []byte {
	for range length {
		to = append(to, alphabet[rand.IntN(len(alphabet))])
	}
	return to
}

func randomID(length int) string { return string(appendRandom(nil, length)) }

// randomKey is unpredictable, as the runtime's generator is ChaCha8.
func randomKey() string {
	var bits [16]byte
	binary.LittleEndian.PutUint64(bits[:], rand.Uint64())
	binary.LittleEndian.PutUint64(bits[8:], rand.Uint64())
	return base64.RawURLEncoding.EncodeToString(bits[:])
}

// bucketOf maps text to a number below n. Stored data depends on the mapping.
func bucketOf(text string, n int) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(text))
	return int(hash.Sum32() % uint32(n))
}
