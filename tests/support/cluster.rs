//! A Postgres of a test's own, which it may restart, and a PgBouncer.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use super::{Process, in_repository, unused_port};

/// Speaks TLS too, with a certificate for `localhost`.
pub struct Cluster {
    shell: Process,
    pub url: String,
    pub certificate: String,
    /// Has `pg_dump` and its like.
    pub programs: String,
    restarts: usize,
}

impl Cluster {
    pub async fn start() -> Self {
        const SCRIPT: &str = r#"set -e; source "$0"; start_postgres "-c max_connections=200"; data=${CLUSTERS[0]}
            cd "$data/cluster"
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout server.key -out server.crt \
                -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE 2>/dev/null
            chmod 600 server.key; if [[ $EUID == 0 ]]; then chown nobody server.*; fi
            echo "ssl = on" >>postgresql.conf; in_cluster "$data" pg_ctl restart -w -l "$data/log"
            echo "serving $POSTGRES_URL $data"
            while read -r mode count; do in_cluster "$data" pg_ctl restart -w -m "$mode" -l "$data/log"; echo "restart $count."; done"#;
        let mut shell = Command::new("bash");
        shell.args(["-c", SCRIPT]).arg(in_repository("scripts/postgres.sh")).stdin(Stdio::piped());
        let shell = Process::spawn(shell);
        let line = shell.line_with("serving ").await;
        let [_, url, data] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        Self {
            url: url.into(),
            certificate: format!("{data}/cluster/server.crt"),
            programs: format!("{data}/bin"),
            shell,
            restarts: 0,
        }
    }

    /// `mode` is `fast`, or `immediate` for a crash.
    pub async fn restart(&mut self, mode: &str) {
        self.restarts += 1;
        self.shell.write_line(&format!("{mode} {}", self.restarts));
        self.shell.line_with(&format!("restart {}.", self.restarts)).await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shell.finish();
    }
}

pub struct Bouncer(Process, #[expect(dead_code, reason = "it holds the settings")] tempfile::TempDir);

impl Bouncer {
    /// Puts itself into the URL.
    pub async fn before(database_url: &mut String, settings: &str) -> Self {
        let (mut url, folder, port) =
            (url::Url::parse(database_url).unwrap(), tempfile::tempdir().unwrap(), unused_port().1);
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
        let (users, file) = (folder.path().join("users"), folder.path().join("pgbouncer.ini"));
        std::fs::write(&users, format!("\"{}\" \"{}\"\n", url.username(), url.password().unwrap_or_default())).unwrap();
        let (host, target, users) = (url.host_str().unwrap(), url.port().unwrap_or(5432), users.display());
        let text = format!(
            "[databases]\n* = host={host} port={target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = plain\nauth_file = {users}\n{settings}\n"
        );
        std::fs::write(&file, text).unwrap();
        // It refuses to run as root.
        let script =
            r#"PATH=$PATH:/usr/sbin; [ "$(id -u)" = 0 ] && exec pgbouncer -u nobody "$0"; exec pgbouncer "$0""#;
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(file);
        let bouncer = Self(Process::spawn(command), folder);
        bouncer.0.line_with("process up").await;
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(port)).unwrap();
        *database_url = url.into();
        bouncer
    }
}
