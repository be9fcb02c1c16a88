//! Uploads, downloads, thumbnails and URL previews.

use std::io::Cursor;

use image::{
    AnimationDecoder, Delay, Frame, GenericImageView, ImageFormat, RgbImage, Rgba, RgbaImage,
    codecs::gif::{GifDecoder, GifEncoder},
};
use serde_json::{Value, json};

use crate::support::{Daemon, Peer, Reply, Site, User, encoded, eventually, request};

const MEDIA: &str = "/_matrix/client/v1/media";

fn send(user: &User, method: &str, path: &str, content_type: &str, bytes: &[u8]) -> Reply {
    let headers = [("authorization", &*format!("Bearer {}", user.token)), ("content-type", content_type)];
    request(method, &format!("{}/_matrix/media/v3/upload{path}", user.url), &headers, bytes).unwrap()
}

/// `server/id` of an `mxc://` URI.
fn name(uri: &Value) -> String {
    uri.as_str().unwrap().strip_prefix("mxc://").unwrap().to_owned()
}

fn upload(user: &User, filename: &str, content_type: &str, bytes: &[u8]) -> String {
    name(&send(user, "POST", &format!("?filename={}", encoded(filename)), content_type, bytes).ok()["content_uri"])
}

fn download(user: &User, media: &str) -> Reply {
    user.get(&format!("{MEDIA}/download/{media}"))
}

fn thumbnail(user: &User, media: &str, width: i64, height: i64, method: &str) -> Reply {
    user.get(&format!("{MEDIA}/thumbnail/{media}?width={width}&height={height}&method={method}"))
}

fn png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    RgbImage::new(width, height).write_to(&mut bytes, ImageFormat::Png).unwrap();
    bytes.into_inner()
}

fn dimensions(reply: Reply) -> (u32, u32) {
    assert_eq!(reply.status, 200, "{}", reply.json);
    image::load_from_memory(&reply.bytes).unwrap().dimensions()
}

fn files(daemon: &Daemon) -> usize {
    let folders = std::fs::read_dir(daemon.path("data/media")).unwrap();
    folders.map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap().count()).sum()
}

#[test]
fn an_upload_survives_a_kill_and_is_served_only_with_a_token() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let content: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    let media = upload(&alice, "clip.mp4", "video/mp4", &content);
    daemon.restart();
    assert!(download(&alice, &media).bytes == content);
    download(&daemon.anonymous(), &media).refused(401, "M_MISSING_TOKEN");
    alice.get(&format!("/_matrix/media/v3/download/{media}")).refused(404, "M_NOT_FOUND");
    for id in ["unknown", "..%2F..%2FFORMAT"] {
        download(&alice, &format!("{}/{id}", daemon.name)).refused(404, "M_NOT_FOUND");
    }
}

#[test]
fn the_routes_without_a_token_serve_media_when_the_config_opens_them() {
    let daemon = Daemon::with("media.unauthenticated = true");
    let media = upload(&daemon.register("alice"), "a.png", "image/png", &png(8, 8));
    for path in
        [format!("download/{media}"), format!("download/{media}/b"), format!("thumbnail/{media}?width=8&height=8")]
    {
        assert_eq!(dimensions(daemon.anonymous().get(&format!("/_matrix/media/v3/{path}"))), (8, 8));
    }
}

#[test]
fn media_is_sandboxed_and_only_safe_types_are_inline() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    for (filename, content_type, served, disposition) in [
        ("a b.txt", "Text/Plain; charset=utf-8", "Text/Plain; charset=utf-8", "inline; filename=\"a b.txt\""),
        ("", "text/csv; header=present", "text/csv; header=present; charset=UTF-8", "inline"),
        ("", "text/plain; Charset=koi8-r", "text/plain; Charset=koi8-r", "inline"),
        ("", "application/zip", "application/zip", "attachment"),
        ("é\r\n.html", "text/html", "text/html; charset=UTF-8", "attachment; filename*=utf-8''%C3%A9.html"),
    ] {
        let headers = download(&alice, &upload(&alice, filename, content_type, b"<p>")).headers;
        assert_eq!([&headers["content-type"], &headers["content-disposition"]], [served, disposition]);
        assert!(headers["content-security-policy"].to_str().unwrap().starts_with("sandbox;"));
    }
    let renamed = download(&alice, &format!("{}/new.txt", upload(&alice, "old", "text/plain", b"x")));
    assert_eq!(renamed.headers["content-disposition"], "inline; filename=new.txt");
}

#[test]
fn a_file_over_the_limit_is_refused_and_leaves_nothing() {
    let (strict, lax) = (Daemon::with("media.max_file_mib = 0"), Daemon::start());
    let (alice, bob) = (strict.register("alice"), lax.register("bob"));
    for base in [MEDIA, "/_matrix/media/v3"] {
        assert_eq!(bob.get(&format!("{base}/config")).ok(), json!({"m.upload.size": 50 << 20}));
    }
    send(&alice, "POST", "", "text/plain", b"x").refused(413, "M_TOO_LARGE");
    download(&alice, &upload(&bob, "", "text/plain", b"x")).refused(502, "M_TOO_LARGE");
    assert_eq!((files(&strict), files(&lax)), (0, 1));
}

#[test]
fn a_reserved_id_is_filled_once_by_its_owner_and_wakes_who_waits() {
    let (daemon, other) = (Daemon::start(), Daemon::start());
    let (alice, bob, carol) = (daemon.register("alice"), daemon.register("bob"), other.register("carol"));
    let media = name(&alice.post("/_matrix/media/v1/create", json!({})).ok()["content_uri"]);
    for user in [&bob, &carol] {
        download(user, &format!("{media}?timeout_ms=10")).refused(504, "M_NOT_YET_UPLOADED");
    }
    let fill = |user: &User| send(user, "PUT", &format!("/{media}"), "text/plain", b"late");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| download(&carol, &media));
        fill(&bob).refused(403, "M_FORBIDDEN");
        fill(&alice).ok();
        assert_eq!(waiting.join().unwrap().bytes, b"late");
    });
    fill(&alice).refused(409, "M_CANNOT_OVERWRITE_MEDIA");
    let granted = (0..60).take_while(|_| alice.post("/_matrix/media/v1/create", json!({})).status == 200);
    assert_eq!(granted.count(), 50);
}

#[test]
fn thumbnails_fit_or_fill_their_box_and_only_so_many_are_kept() {
    let daemon = Daemon::with("media.max_megapixels = 1");
    let alice = daemon.register("alice");
    let media = upload(&alice, "", "image/png", &png(400, 200));
    for _made_and_then_kept in 0..2 {
        assert_eq!(dimensions(thumbnail(&alice, &media, 100, 100, "scale")), (100, 50));
        assert_eq!(dimensions(thumbnail(&alice, &media, 100, 100, "crop")), (100, 100));
    }
    (1..20).for_each(|side| assert_eq!(dimensions(thumbnail(&alice, &media, side, side, "crop")).0, side as u32));
    assert_eq!(files(&daemon), 17, "sixteen sizes are kept");
    thumbnail(&alice, &media, 0, 9, "crop").refused(400, "M_UNKNOWN");
    thumbnail(&alice, &media, -1, 9, "crop").refused(400, "M_INVALID_PARAM");
    thumbnail(&alice, &upload(&alice, "", "image/png", &png(1001, 1000)), 9, 9, "crop").refused(413, "M_TOO_LARGE");
}

#[test]
fn remote_media_is_cached_until_it_expires() {
    let (mut origin, mut daemon) = (Daemon::start(), Daemon::with("media.remote_days = 0"));
    let (alice, bob) = (origin.register("alice"), daemon.register("bob"));
    let media = upload(&alice, "☕.png", "image/png", &png(64, 64));
    download(&bob, &format!("{}/unknown", origin.name)).refused(404, "M_NOT_FOUND");
    let (remote, local) = (download(&bob, &media), download(&alice, &media));
    assert_eq!((remote.bytes, remote.headers), (local.bytes, local.headers));
    origin.kill();
    assert_eq!(dimensions(thumbnail(&bob, &media, 32, 32, "crop")), (32, 32));
    upload(&bob, "", "text/plain", b"stays");
    assert_eq!(files(&daemon), 3);
    daemon.restart();
    eventually("only the upload is left", || files(&daemon), |files| *files == 1);
    download(&bob, &media).refused(502, "M_UNKNOWN");
}

#[test]
fn previews_are_off_by_default_and_reach_only_allowed_addresses_even_by_redirect() {
    let hidden =
        Site::at("127.0.0.2", |_| (200, "content-type: text/html".to_owned(), b"<title>Secret</title>".to_vec()));
    let secret = hidden.url.clone();
    let site = Site::start(move |asked| match asked.path.as_str() {
        "/moved" => (302, "location: /dir/page".to_owned(), Vec::new()),
        "/dir/page" => {
            let page = "<title>Plain</title><meta property=og:title content='A &amp; B'><meta property=og:image content=i.png>";
            (200, "content-type: text/html".to_owned(), page.into())
        }
        "/dir/i.png" => (200, "content-type: image/png".to_owned(), png(30, 20)),
        _ => (302, format!("location: {secret}"), Vec::new()),
    });
    let preview = |user: &User, base: &str, url: &str| user.get(&format!("{base}/preview_url?url={}", encoded(url)));
    let plain = Daemon::start();
    preview(&plain.register("bob"), MEDIA, &site.url).refused(403, "M_FORBIDDEN");

    let daemon = Daemon::with("media = { url_previews = true, preview_networks = ['127.0.0.1/32'] }");
    let alice = daemon.register("alice");
    for base in [MEDIA, "/_matrix/media/v3"] {
        let page = preview(&alice, base, &format!("{}/moved", site.url)).ok();
        assert_eq!((&page["og:title"], &page["og:image:width"]), (&json!("A & B"), &json!(30)));
        assert_eq!(download(&alice, &name(&page["og:image"])).bytes, png(30, 20));
    }
    assert_eq!(site.asked().len(), 3, "the second preview came from the cache");
    for url in [&hidden.url, &format!("{}/away", site.url)] {
        preview(&alice, MEDIA, url).refused(502, "M_UNKNOWN");
    }
    assert_eq!((site.asked().len(), hidden.asked().len()), (4, 0));
    preview(&alice, MEDIA, "mailto:alice@example.org").refused(400, "M_INVALID_PARAM");
}

#[test]
fn a_peer_that_signs_its_request_gets_a_file_or_its_thumbnail_as_the_second_of_two_parts() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let media = upload(&daemon.register("alice"), "a.png", "image/png", &png(64, 64));
    let id = media.split_once('/').unwrap().1;
    for (path, side) in [(format!("download/{id}"), 64), (format!("thumbnail/{id}?width=8&height=8"), 8)] {
        assert_eq!(daemon.anonymous().get(&format!("/_matrix/federation/v1/media/{path}")).status, 401);
        let reply = peer.get(&daemon, &format!("/v1/media/{path}"));
        let content_type = reply.headers["content-type"].to_str().unwrap();
        let boundary = content_type.strip_prefix("multipart/mixed; boundary=").unwrap();
        let start = reply.bytes.windows(4).position(|bytes| bytes == b"\x89PNG").unwrap();
        let (head, rest) = reply.bytes.split_at(start);
        assert!(str::from_utf8(head).unwrap().contains(&format!("{{}}\r\n--{boundary}\r\nContent-Type: image/png")));
        let file = rest.strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes()).unwrap();
        assert_eq!(image::load_from_memory(file).unwrap().dimensions(), (side, side));
    }
}

#[test]
fn a_download_gives_the_range_that_is_asked_for() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let content: Vec<u8> = (0..400_000_u32).map(|index| (index % 251) as u8).collect();
    let media = upload(&alice, "clip.mp4", "video/mp4", &content);
    for user in [&alice, &bob] {
        let ask = |range: &str| {
            let headers = [("authorization", &*format!("Bearer {}", user.token)), ("range", range)];
            request("GET", &format!("{}{MEDIA}/download/{media}", user.url), &headers, b"").unwrap()
        };
        for (range, first, last) in [
            ("bytes=0-1", 0, 1),
            ("bytes=100000-299999", 100_000, 299_999),
            ("bytes=399990-", 399_990, 399_999),
            ("bytes=-5", 399_995, 399_999),
            ("bytes=7-99999999999", 7, 399_999),
        ] {
            let reply = ask(range);
            assert_eq!(reply.headers["content-range"], format!("bytes {first}-{last}/400000"));
            assert!(reply.status == 206 && reply.bytes == content[first..=last], "{range}");
        }
        for ignored in ["bytes=0-1,5-6", "lines=1-2", "bytes=x"] {
            let reply = ask(ignored);
            assert!(
                reply.status == 200 && reply.bytes == content && reply.headers["accept-ranges"] == "bytes",
                "{ignored}"
            );
        }
        let beyond = ask("bytes=400000-");
        assert_eq!(beyond.headers["content-range"], "bytes */400000");
        beyond.refused(416, "M_UNKNOWN");
    }
}

#[test]
fn a_thumbnail_moves_only_if_that_is_asked_for_and_affordable() {
    let daemon = Daemon::with("media.max_megapixels = 1");
    let alice = daemon.register("alice");
    let gif = |side: u32, frames: u8| {
        let (mut bytes, delay) = (Vec::new(), Delay::from_numer_denom_ms(70, 1));
        let frame = |red| Frame::from_parts(RgbaImage::from_pixel(side, side, Rgba([red, 0, 0, 255])), 0, 0, delay);
        GifEncoder::new(&mut bytes).encode_frames((0..frames).map(|index| frame(index * 50))).unwrap();
        upload(&alice, "", "image/gif", &bytes)
    };
    let ask = |media: &str, more: &str| thumbnail(&alice, media, 20, 10, &format!("crop{more}"));
    let small = gif(40, 3);
    for _made_and_then_kept in 0..2 {
        let reply = ask(&small, "&animated=true");
        assert_eq!(reply.headers["content-type"], "image/gif");
        let frames = GifDecoder::new(Cursor::new(reply.bytes)).unwrap().into_frames().map(Result::unwrap);
        let seen = frames.map(|it| (it.buffer().dimensions(), it.buffer()[(5, 5)][0], it.delay().numer_denom_ms()));
        assert_eq!(Vec::from_iter(seen), [0, 50, 100].map(|red| ((20, 10), red, (70, 1))));
        for still in ["", "&animated=false"] {
            assert_eq!(ask(&small, still).headers["content-type"], "image/png");
        }
    }
    let mut overhanging = Vec::new();
    let frames = [2, 900, 900].map(|side| Frame::new(RgbaImage::new(side, side)));
    GifEncoder::new(&mut overhanging).encode_frames(frames).unwrap();
    let overhanging = upload(&alice, "", "image/gif", &overhanging);
    for media in [gif(40, 1), gif(1000, 5), overhanging, upload(&alice, "", "image/png", &png(40, 40))] {
        assert_eq!(ask(&media, "&animated=true").headers["content-type"], "image/png");
    }
}

#[test]
fn a_preview_falls_back_on_card_tags_and_then_on_the_body_in_any_encoding() {
    let site = Site::start(|asked| {
        let weather = b"\xcf\xee\xe3\xee\xe4\xe0 \xed\xe0 \xe7\xe0\xe2\xf2\xf0\xe0";
        let (kind, page): (_, Vec<u8>) = match asked.path.as_str() {
            "/card" => {
                let page = "<title>News</title><meta name=description content=Plain><meta name=twitter:title content=Card>\
                    <meta property=twitter:description content=Told><meta name=twitter:image content=/30.png>\
                    <meta property=og:title content=Graph><img src=/40.png>";
                ("text/html", page.into())
            }
            "/body" => {
                let page = "<style>p {}</style><nav><nav>Home</nav>More</nav><svg><title>Logo</title></svg>\
                    <header><h1>Ot<b>ters</b></h1></header><div role=menu><div>Menu</div></div><img src=/1.png width=1>\
                    <img src=/30.png><img src=/40.png width=40 height=40><p>Seen at<br>the <i>weir</i>.<footer>Legal";
                ("text/html", page.into())
            }
            "/long" => ("text/html", "word ".repeat(9999).into()),
            "/misleading" => {
                let head = b"<script charset=utf-8></script><!-- <meta charset=utf-8> --><meta charset=cp1251><title>";
                ("text/html", [&head[..], weather].concat())
            }
            "/served" => ("text/html; charset=\"ISO-8859-15\"", b"<title>5 \xa4</title>".to_vec()),
            path => ("image/png", png(path[1..].trim_end_matches(".png").parse().unwrap(), 20)),
        };
        (200, format!("content-type: {kind}"), page)
    });
    let daemon = Daemon::with("media = { url_previews = true, preview_networks = ['127.0.0.1/32'] }");
    let alice = daemon.register("alice");
    for (path, expected) in [
        ("card", json!(["Graph", "Told", 30])),
        ("body", json!(["Otters", "Seen at the weir.", 40])),
        ("long", json!([null, format!("{}…", "word ".repeat(100).trim_end()), null])),
        ("misleading", json!(["Погода на завтра", null, null])),
        ("served", json!(["5 €", null, null])),
    ] {
        let page = alice.get(&format!("{MEDIA}/preview_url?url={}/{path}", site.url)).ok();
        assert_eq!(json!([page["og:title"], page["og:description"], page["og:image:width"]]), expected);
    }
}
