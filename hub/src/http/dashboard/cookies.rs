//! The dashboard's cookies.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, header};
use cookie::{Cookie, SameSite};

/// The purpose of a cookie.
#[derive(Clone, Copy)]
pub enum CookieKind {
    Session,
    /// Binds the OpenID Connect callback to the browser that started the flow.
    Flow,
}

impl CookieKind {
    /// Returns the cookie's value in the request `headers`.
    pub fn read<'a>(self, hub_url: &str, headers: &'a HeaderMap) -> Option<&'a str> {
        let name = self.format_name(hub_url);
        let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?.value_raw()
    }

    /// Returns the header that sets the cookie to `value`. A `lifetime` of zero deletes it.
    pub fn build_header(self, hub_url: &str, value: &str, lifetime: Duration) -> [(HeaderName, String); 1] {
        let cookie = Cookie::build((self.format_name(hub_url), value))
            .max_age(lifetime.try_into().unwrap_or(cookie::time::Duration::MAX))
            .path("/")
            .secure(true)
            .http_only(true)
            // With `Strict`, a link in a notification would open signed out.
            .same_site(SameSite::Lax);
        [(header::SET_COOKIE, cookie.to_string())]
    }

    /// Browsers store cookies by these names, and ignore ports, so a digest distinguishes two hubs on one host.
    fn format_name(self, hub_url: &str) -> String {
        let purpose = match self {
            Self::Session => "Session",
            Self::Flow => "Flow",
        };
        format!("__Host-{purpose}-{}", muster_object::Digest::hash_bytes(hub_url).to_short_hex())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cookie_is_read_only_by_its_own_kind_and_hub() {
        let hub_url = "https://hub.example.com";
        let [(_, set_cookie)] = CookieKind::Session.build_header(hub_url, "a-b_c", Duration::from_secs(60));
        let (pair, attributes) = set_cookie.split_once("; ").unwrap();
        assert!(pair.starts_with("__Host-Session-"), "{pair}");
        assert_eq!(attributes, "HttpOnly; SameSite=Lax; Secure; Path=/; Max-Age=60");

        let headers = HeaderMap::from_iter([(header::COOKIE, format!("other=1; invalid; {pair}").parse().unwrap())]);
        assert_eq!(CookieKind::Session.read(hub_url, &headers), Some("a-b_c"));
        assert_eq!(CookieKind::Flow.read(hub_url, &headers), None);
        assert_eq!(CookieKind::Session.read("https://hub.example.com:8443", &headers), None);
    }
}
