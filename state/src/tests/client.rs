//! A client that shows each reply as a line of text: `[a, 1, nil]`, or `-ERR ...`.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::*;
use crate::{
    Permit,
    resp::{self, Gate},
};

static LAST_ID: AtomicU64 = AtomicU64::new(0);

struct Password(&'static str);

impl Gate for Password {
    async fn admits(&mut self, user: &str, password: &str) -> Result<bool> {
        Ok(user == "default" && password == self.0)
    }

    fn permit(&mut self) -> Option<Permit> {
        Some(Permit::ALL)
    }
}

pub struct Client(BufReader<DuplexStream>);

impl Client {
    pub fn of(store: &Arc<Store>, password: &'static str) -> Self {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        tokio::spawn(resp::serve(theirs, store.clone(), Password(password), LAST_ID.fetch_add(1, Relaxed)));
        Self(BufReader::new(ours))
    }

    /// The server may hang up half way.
    pub async fn send_raw(&mut self, bytes: &[u8]) {
        let _ = self.0.write_all(bytes).await;
    }

    pub async fn send(&mut self, line: &str) {
        self.send_raw(format!("{line}\r\n").as_bytes()).await;
    }

    pub async fn ask(&mut self, line: &str) -> String {
        self.send(line).await;
        self.reply().await
    }

    pub async fn call(&mut self, words: &[&str]) -> String {
        let bulks: String = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        self.send_raw(format!("*{}\r\n{bulks}", words.len()).as_bytes()).await;
        self.reply().await
    }

    pub async fn eval(&mut self, script: &str) -> String {
        self.call(&["EVAL", script, "0"]).await
    }

    /// Each line is a command, `=>`, and its reply. A reply that ends in `...` is a prefix.
    pub async fn expect(&mut self, lines: &str) {
        for (command, expected) in lines.trim().lines().map(|line| line.trim().split_once(" => ").unwrap()) {
            let reply = self.ask(command).await;
            let matches = expected.strip_suffix("...").map_or(reply == expected, |prefix| reply.starts_with(prefix));
            assert!(matches, "{command} gave {reply}, not {expected}");
        }
    }

    /// `closed` at the end of the connection.
    pub async fn reply(&mut self) -> String {
        let mut line = String::new();
        tokio::time::timeout(PATIENCE, self.0.read_line(&mut line)).await.expect("no reply").unwrap();
        let Some((marker, rest)) = line.trim_end().split_at_checked(1) else { return "closed".into() };
        match (marker, rest.parse::<usize>()) {
            ("_", _) | ("$" | "*", Err(_)) => "nil".into(),
            ("-", _) => format!("-{rest}"),
            ("$" | "=", Ok(length)) => {
                let mut bytes = vec![0; length + 2];
                let read = self.0.read_exact(&mut bytes).await;
                read.map_or("closed".into(), |_| String::from_utf8_lossy(&bytes[..length]).into())
            }
            ("*" | ">" | "~" | "%", Ok(count)) => {
                let mut items = Vec::new();
                for _ in 0..if marker == "%" { 2 * count } else { count } {
                    items.push(Box::pin(self.reply()).await);
                }
                format!("[{}]", items.join(", "))
            }
            _ => rest.into(),
        }
    }
}
