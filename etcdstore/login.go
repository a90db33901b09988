package etcdstore

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// etcd's client logs in again for every watch and keep-alive, and each login costs
// the server a bcrypt hash. It also sends its expired token with the login that
// should replace it, which etcd 3.4 refuses for ever. So the store logs in itself.

// loginTimeout is long, since a server checks a crowd's passwords one by one.
const loginTimeout = time.Minute

// login keeps one token for all requests, until the server refuses it.
type login struct {
	// client has the password. It is nil if the store does not log in.
	client *clientv3.Client
	// token is nil until a login.
	token atomic.Pointer[token]

	mu      sync.Mutex
	renewal *pending
}

type token struct {
	text string // empty if the cluster needs none
	from *connection
}

// suspect forgets a token that an earlier connection got, when a request on l is late.
// A token names a position in the cluster's log. A cluster that has been restored
// does not refuse it, but waits until its new log is that long.
func (a *login) suspect(l *connection) {
	if current := a.token.Load(); current != nil && current.from != l {
		a.token.CompareAndSwap(current, nil)
	}
}

// addToken adds the token to a call.
func (a *login) addToken(ctx context.Context) context.Context {
	if token := a.token.Load(); token != nil {
		return withToken(ctx, token.text)
	}
	return ctx
}

// renew logs in, unless another caller has already replaced stale.
func (a *login) renew(ctx context.Context, l *connection, stale *token) error {
	a.mu.Lock()
	if current := a.token.Load(); current != nil && current != stale {
		a.mu.Unlock()
		return nil
	}
	renewal := a.renewal
	if renewal == nil {
		renewal = &pending{done: make(chan struct{})}
		a.renewal = renewal
		go func() { // it ends with the connection
			defer close(renewal.done)
			renewal.err = a.authenticate(l)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.renewal = nil
		}()
	}
	a.mu.Unlock()
	return renewal.wait(ctx)
}

func (a *login) authenticate(l *connection) error {
	dropClientsToken(a.client, l.conn)
	ctx, cancel := context.WithTimeout(l.ctx, loginTimeout)
	defer cancel()
	reply, err := pb.NewAuthClient(l.conn).Authenticate(withToken(ctx, ""), &pb.AuthenticateRequest{Name: a.client.Username, Password: a.client.Password})
	if err = rpctypes.Error(err); err != nil && !errors.Is(err, rpctypes.ErrAuthNotEnabled) {
		return err
	}
	a.token.Store(&token{reply.GetToken(), l})
	return nil
}

// refusedToken reports whether a new login may cure err. The request had no effect.
func refusedToken(err error) bool {
	return errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthOldRevision) || errors.Is(err, rpctypes.ErrUserEmpty)
}

func refusedUser(err error) bool {
	return refusedToken(err) || errors.Is(err, rpctypes.ErrPermissionDenied)
}

// callToken is the token of one call.
type callToken struct {
	text  string
	given atomic.Bool // see tokenSource
}

type callTokenKey struct{}

func withToken(ctx context.Context, token string) context.Context {
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
	}
	return context.WithValue(ctx, callTokenKey{}, &callToken{text: token})
}

// withoutToken is for a call that may as well be refused.
func withoutToken(ctx context.Context) context.Context {
	token := new(callToken)
	token.given.Store(true)
	return context.WithValue(ctx, callTokenKey{}, token)
}

// withTokenSource is for a client that was made with a password. Connections made
// by the copy that it returns take their token from each call, and never log in.
func withTokenSource(client *clientv3.Client) *clientv3.Client {
	clone := new(clientv3.Client)
	reflect.ValueOf(clone).Elem().Set(reflect.ValueOf(client).Elem()) // vet refuses a plain copy, for the logger's atomic pointer
	clone.Auth = tokenSource{client.Auth}
	return clone
}

// dropClientsToken keeps the token that the client got from being sent on conn, where
// it would come before the call's. The client asks its tokenSource before it opens
// a stream, even one that is cancelled already.
func dropClientsToken(client *clientv3.Client, conn *grpc.ClientConn) {
	if _, replaced := client.Auth.(tokenSource); replaced {
		ctx, cancel := context.WithCancel(withToken(context.Background(), ""))
		cancel()
		_, _ = pb.NewLeaseClient(conn).LeaseKeepAlive(ctx)
	}
}

// tokenSource answers the client's logins with the call's token. The client asks
// before it opens a stream, and after a refusal. If it asks twice for one call,
// that token has been refused too, and the call fails.
type tokenSource struct{ clientv3.Auth }

func (tokenSource) Authenticate(ctx context.Context, _, _ string) (*clientv3.AuthenticateResponse, error) {
	token, _ := ctx.Value(callTokenKey{}).(*callToken)
	if token == nil || token.given.Swap(true) {
		return nil, rpctypes.ErrInvalidAuthToken
	}
	return &clientv3.AuthenticateResponse{Token: token.text}, nil
}
