//! What the derive costs the compiler, in generated crates.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clickhouse_sink::{AggregateType, ColumnType, FlatColumn, Scalar, SinkOptions, SinkSchema};

use crate::measure::{Goal, medians, report};

const SERDE: &str = r#"serde = { version = "1", features = ["derive"] }"#;

#[derive(Clone, Copy)]
enum Derive {
    Other(&'static str),
    Sink,
    Pinned {
        stored: bool,
    },
    /// With `stored = all`, `history_views` and `timeline`, and with the fingerprint that a pin is compared with.
    All,
}

pub async fn run() {
    let ours = format!("{SERDE}\nclickhouse-sink.path = {:?}", root().join("runtime"));
    let sources = [
        source(Derive::Other("clickhouse::Row"), 20),
        source(Derive::Other("serde::Deserialize"), 20),
        source(Derive::Sink, 20),
        source(Derive::Pinned { stored: false }, 20),
        source(Derive::Pinned { stored: true }, 20),
        source(Derive::All, 20),
    ];
    let package = Package::new("check", &format!("{ours}\nclickhouse = \"0.15\""));
    let [row, deserialize, sink, pinned, stored, all] =
        medians(5, async |side| package.cargo("check", &sources[side])).await;
    println!("User CPU time of `cargo check` on 100 structs of 20 fields, each with `Serialize`");
    report("`ClickHouseSink` / `clickhouse::Row`", sink, row, Goal::AtMost(2.0));
    report("every fingerprint pinned / `Deserialize`", pinned, deserialize, Goal::AtMost(1.3));
    report("pinned and `stored` or `stored = all` / `Deserialize`", stored, deserialize, Goal::None);
    report("the same with `history_views` and `timeline` / `Deserialize`", all, deserialize, Goal::None);

    let sources = [source(Derive::Sink, 200), source(Derive::Pinned { stored: false }, 200)];
    let [wide, wide_pinned] = medians(1, async |side| package.cargo("check", &sources[side])).await;
    report("ten times the fields", wide, sink, Goal::None);
    report("ten times the fields, pinned", wide_pinned, pinned, Goal::None);

    let dependencies = [ours, SERDE.to_owned(), format!("{SERDE}\nserde_json = \"1\"")];
    let [ours, serde, json] =
        medians(3, async |side| Package::new("cold", &dependencies[side]).cargo("build", "")).await;
    println!("A cold build with default features");
    report("with this crate / serde and its derive", ours, serde, Goal::None);
    report("with this crate / serde, its derive and serde_json", ours, json, Goal::None);
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn source(derive: Derive, fields: usize) -> String {
    let (text, number) = (ColumnType::new(Scalar::String), ColumnType::new(Scalar::UInt64));
    let types = [
        ("", "String", Some(text)),
        ("", "u64", Some(number)),
        ("", "Option<String>", Some(text.nullable())),
        ("", "bool", Some(Scalar::Bool.into())),
        ("#[sink(column)]", "Vec<String>", Some(text.array())),
        ("", "f64", Some(Scalar::Float64.into())),
        ("", "Option<u64>", Some(number.nullable())),
        ("", "String", Some(text)),
        ("#[sink(column)]", "Vec<u64>", Some(number.array())),
        ("", "Vec<(String, u32)>", None),
    ];
    // A name has twelve letters.
    let fields = (0..fields).map(|number| (format!("delivery_{number:03}"), types[number % types.len()]));
    let field = |(name, (attribute, ty, _))| format!("{attribute} pub {name}: {ty},\n");
    let body: String = fields.clone().map(field).collect();
    let columns = Vec::from_iter(fields.filter_map(|(name, (.., ty))| Some(FlatColumn::new(name, ty?))));
    // `clickhouse::Row` and `Deserialize` do not know the attribute.
    let body = if let Derive::Other(_) = derive { body.replace("#[sink(column)]", "") } else { body };

    let one = |number| {
        let aggregate = format!("kind_{number}");
        let sink = format!("clickhouse_sink::ClickHouseSink)]\n#[sink(context = \"shop\", aggregate = {aggregate:?}");
        let attributes = match derive {
            Derive::Other(name) => name.to_owned(),
            Derive::Sink => sink,
            Derive::All => sink + ", stored = all, history_views, timeline",
            Derive::Pinned { stored } => {
                let aggregate = AggregateType::new("shop", aggregate);
                let schema = SinkSchema::new(aggregate, &SinkOptions::new("any"), &columns[..], 0, stored).unwrap();
                format!(
                    "{sink}, fingerprint = \"{}\"{}",
                    schema.flat_fingerprint(),
                    if stored { ", stored" } else { "" }
                )
            }
        };
        let state = format!("#[derive(serde::Serialize, {attributes})]\npub struct State{number} {{\n{body}}}\n");
        let pin = format!("const _: Fingerprint = <State{number} as ClickHouseSink>::VIEWS_FINGERPRINT;\n");
        state + if let Derive::All = derive { &pin } else { "" }
    };
    String::from_iter((0..100).map(one)) + "pub use clickhouse_sink::{ClickHouseSink, Fingerprint};\n"
}

/// A crate with nothing built, on this workspace's versions.
struct Package(PathBuf);

impl Package {
    fn new(name: &str, dependencies: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(folder.join("src")).unwrap();
        let manifest =
            format!("[workspace]\n[package]\nname = {name:?}\nedition = \"2024\"\n[dependencies]\n{dependencies}\n");
        fs::write(folder.join("Cargo.toml"), manifest).unwrap();
        fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
        Self(folder)
    }

    /// The user CPU time of cargo and the compilers that it starts.
    fn cargo(&self, verb: &str, source: &str) -> Duration {
        fs::write(self.0.join("src/lib.rs"), source).unwrap();
        let mut shell = Command::new("bash");
        shell.args([
            "-c",
            r#"TIMEFORMAT=%3U; time "$@""#,
            "bash",
            env!("CARGO"),
            verb,
            "--offline",
            "--target-dir",
            "target",
        ]);
        let output = shell.env("CARGO_INCREMENTAL", "0").env("LC_ALL", "C").current_dir(&self.0).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        Duration::from_secs_f64(log.lines().last().unwrap().parse().unwrap())
    }
}
