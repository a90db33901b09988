package testserver

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
)

// ZooKeeperServer is one ZooKeeper process.
type ZooKeeperServer struct {
	*Process
	Addr string
	// Data is the folder of its snapshots and logs.
	Data string
}

// Java returns a command that runs a light JVM with one of Debian's jars.
func Java(t TB, install, jar string, args ...string) *exec.Cmd {
	t.Helper()
	jar = filepath.Join("/usr/share/java", jar)
	if _, err := os.Stat(jar); err != nil {
		Missing(t, jar, install)
	}
	return exec.Command(Find(t, install, "java"), append([]string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-cp", jar + ":/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
	}, args...)...)
}

// ZooKeeper starts a standalone server with the timers of ZooKeeper's sample configuration, so
// it grants sessions from 4 to 40 s. A setting is a line of zoo.cfg, such as "tickTime=1000",
// or a JVM flag, such as "-Dzookeeper.extendedTypesEnabled=true".
func ZooKeeper(t TB, settings ...string) *ZooKeeperServer {
	t.Helper()
	return ZooKeeperEnsemble(t, 1, settings...)[0]
}

// ZooKeeperEnsemble starts size servers and waits until all of them serve.
func ZooKeeperEnsemble(t TB, size int, settings ...string) []*ZooKeeperServer {
	t.Helper()
	config := []string{
		"tickTime=2000", "initLimit=10", "syncLimit=5",
		"admin.enableServer=false", "4lw.commands.whitelist=srvr,wchs,cons", "preAllocSize=4096",
		"clientPortAddress=127.0.0.1", "metricsProvider.className=org.apache.zookeeper.metrics.impl.NullMetricsProvider",
	}
	flags := []string{"-Dzookeeper.jmx.log4j.disable=true"}
	for _, setting := range settings {
		if strings.HasPrefix(setting, "-") {
			flags = append(flags, setting)
		} else {
			config = append(config, setting)
		}
	}
	for id := 1; size > 1 && id <= size; id++ {
		config = append(config, fmt.Sprintf("server.%d=%s:%d", id, Address(FreePort(t)), FreePort(t)))
	}
	servers := make([]*ZooKeeperServer, size)
	for i := range servers {
		dir, port := t.TempDir(), FreePort(t)
		file := filepath.Join(dir, "zoo.cfg")
		writeFile(t, file, fmt.Sprintf("%s\ndataDir=%s\nclientPort=%d\n", strings.Join(config, "\n"), dir, port))
		writeFile(t, filepath.Join(dir, "myid"), fmt.Sprint(i+1))
		command := func() *exec.Cmd {
			return Java(t, "zookeeper", "zookeeper.jar", append(flags, "org.apache.zookeeper.server.quorum.QuorumPeerMain", file)...)
		}
		s := &ZooKeeperServer{Addr: Address(port), Data: filepath.Join(dir, "version-2")}
		ready := s.Serving
		if size > 1 {
			ready = func() error { return nil } // a member serves only once it has a quorum
		}
		s.Process = Start(t, command, ready)
		servers[i] = s
	}
	for _, s := range servers {
		Await(t, "a ZooKeeper leader", s.Serving)
	}
	return servers
}

// Admin returns a session that is logged in both as the administrator and as [User].
func (s *ZooKeeperServer) Admin() *zk.Conn {
	s.t.Helper()
	conn, _, err := zk.Connect([]string{s.Addr}, 40*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	s.check(err)
	s.t.Cleanup(conn.Close)
	for _, user := range []string{"root", User} {
		Await(s.t, "a ZooKeeper session", func() error { return conn.AddAuth("digest", []byte(user+":"+Password)) })
	}
	return conn
}

// RequirePassword closes the tree to all but its administrator, and creates roots in which
// [User] has only the rights that locks need.
func (s *ZooKeeperServer) RequirePassword(roots ...string) {
	s.t.Helper()
	admin := s.Admin()
	defer admin.Close()
	for _, root := range roots {
		_, err := admin.Create(root, nil, zk.FlagPersistent, zk.DigestACL(zk.PermAll&^zk.PermAdmin, User, Password))
		s.check(err)
	}
	_, err := admin.SetACL("/", zk.DigestACL(zk.PermAll, "root", Password), -1)
	s.check(err)
}

// BackupZooKeeper copies the files of an ensemble, and returns a function that restarts it from them.
func BackupZooKeeper(t TB, servers ...*ZooKeeperServer) (restore func()) {
	backups := make([]string, len(servers))
	for i, s := range servers {
		backups[i] = t.TempDir()
		s.check(os.CopyFS(backups[i], os.DirFS(s.Data)))
	}
	return func() {
		for i, s := range servers {
			s.Kill()
			s.check(os.RemoveAll(s.Data))
			s.check(os.CopyFS(s.Data, os.DirFS(backups[i])))
		}
		for _, s := range servers {
			s.Restart()
		}
		for _, s := range servers {
			Await(t, "a ZooKeeper leader", s.Serving)
		}
	}
}

// ask sends a four-letter command and returns the answer.
func (s *ZooKeeperServer) ask(command string) (string, error) {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// Serving returns nil if the server takes clients.
func (s *ZooKeeperServer) Serving() error {
	answer, err := s.ask("srvr")
	if err == nil && !strings.Contains(answer, "Mode: ") {
		return fmt.Errorf("%s answers %q", s.Addr, answer)
	}
	return err
}

// Leads reports whether the server is the leader of an ensemble.
func (s *ZooKeeperServer) Leads() bool {
	answer, _ := s.ask("srvr")
	return strings.Contains(answer, "Mode: leader")
}
