package testserver

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The user that [EtcdServer.RequirePassword] and [ZooKeeperServer.RequirePassword] admit.
const (
	User     = "app"
	Password = "hunter2"
	// Login goes before the hosts of a URL.
	Login = User + ":" + Password + "@"
)

// EtcdServer is one etcd member.
type EtcdServer struct {
	*Process
	Addr string
	// TLSAddr also serves clients, if the member was given "--cert-file".
	TLSAddr string

	peerURL    string
	name, data string
	// root is the flag with which etcdctl logs in, if it must.
	root []string
}

// Etcd starts a cluster of one. Its shortest lease is one second. args are
// further settings, such as "--max-txn-ops", "8".
func Etcd(t TB, args ...string) *EtcdServer {
	t.Helper()
	return EtcdCluster(t, 1, append([]string{"--heartbeat-interval", "10", "--election-timeout", "100"}, args...)...)[0]
}

// EtcdCluster starts size members and waits until they have a leader.
func EtcdCluster(t TB, size int, args ...string) []*EtcdServer {
	t.Helper()
	binary := Find(t, "etcd-server", "etcd")
	members, peers := make([]*EtcdServer, size), make([]string, size)
	for i := range members {
		members[i] = &EtcdServer{name: fmt.Sprint("member", i), data: filepath.Join(t.TempDir(), "data"), Addr: Address(FreePort(t)), peerURL: "http://" + Address(FreePort(t))}
		peers[i] = members[i].name + "=" + members[i].peerURL
	}
	for _, s := range members {
		clientURLs := "http://" + s.Addr
		if slices.Contains(args, "--cert-file") {
			s.TLSAddr = Address(FreePort(t))
			clientURLs += ",https://" + s.TLSAddr
		}
		args := append([]string{
			"--name", s.name, "--data-dir", s.data, "--initial-cluster", strings.Join(peers, ","),
			"--listen-client-urls", clientURLs, "--advertise-client-urls", "http://" + s.Addr,
			"--listen-peer-urls", s.peerURL, "--initial-advertise-peer-urls", s.peerURL,
			"--logger", "zap", "--log-level", "error",
		}, args...)
		// A member serves clients only once it has a quorum.
		ready := func() error { return listens(strings.TrimPrefix(s.peerURL, "http://")) }
		s.Process = Start(t, func() *exec.Cmd { return exec.Command(binary, args...) }, ready)
	}
	for _, s := range members {
		Await(t, "an etcd leader", s.Serving)
	}
	return members
}

// Ctl runs etcdctl on the member, as its administrator. It types [Password] if asked for one.
func (s *EtcdServer) Ctl(args ...string) {
	s.t.Helper()
	ctl := exec.Command(Find(s.t, "etcd-client", "etcdctl"), slices.Concat([]string{"--endpoints", s.Addr, "--dial-timeout=60s", "--command-timeout=60s"}, s.root, args)...)
	ctl.Stdin = strings.NewReader(Password + "\n")
	if out, err := ctl.CombinedOutput(); err != nil {
		s.t.Fatalf("etcdctl %q: %v\n%s", args, err, out)
	}
}

// RequirePassword turns authentication on, and lets [User] use the keys with those prefixes.
func (s *EtcdServer) RequirePassword(prefixes ...string) {
	s.t.Helper()
	for _, user := range []string{"root", User} {
		s.Ctl("role", "add", user)
		s.Ctl("user", "add", user, "--interactive=false")
		s.Ctl("user", "grant-role", user, user)
	}
	for _, prefix := range prefixes {
		s.Ctl("role", "grant-permission", User, "--prefix", "readwrite", prefix)
	}
	s.Ctl("auth", "enable")
	s.root = []string{"--user", "root:" + Password}
}

// Backup takes a snapshot of a cluster of one, and returns a function that restarts it from that.
func (s *EtcdServer) Backup() (restore func()) {
	snapshot := filepath.Join(s.t.TempDir(), "snapshot")
	s.Ctl("snapshot", "save", snapshot)
	return func() {
		s.restartWith(func() {
			s.Ctl("snapshot", "restore", snapshot, "--name", s.name, "--data-dir", s.data,
				"--initial-cluster", s.name+"="+s.peerURL, "--initial-advertise-peer-urls", s.peerURL)
		})
	}
}

// RestartEmpty restarts a cluster of one without its data.
func (s *EtcdServer) RestartEmpty() { s.restartWith(func() {}) }

func (s *EtcdServer) restartWith(putData func()) {
	s.Kill()
	s.check(os.RemoveAll(s.data))
	putData()
	s.Restart()
	Await(s.t, "an etcd leader", s.Serving)
}

// Serving returns nil if the member knows a leader.
func (s *EtcdServer) Serving() error {
	_, err := s.leads()
	return err
}

// Leads reports whether the member is the leader.
func (s *EtcdServer) Leads() bool {
	leads, _ := s.leads()
	return leads
}

func (s *EtcdServer) leads() (bool, error) {
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Post("http://"+s.Addr+"/v3/maintenance/status", "application/json", strings.NewReader("{}"))
	if err != nil {
		return false, err
	}
	defer reply.Body.Close()
	var status struct {
		Leader string
		Header struct {
			Member string `json:"member_id"`
		}
	}
	if err := json.NewDecoder(reply.Body).Decode(&status); err != nil {
		return false, err
	}
	if status.Leader == "" {
		return false, fmt.Errorf("%s has no leader", s.Addr)
	}
	return status.Leader == status.Header.Member, nil
}

func listens(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
