//! Cursor-based paging of API lists.

use muster_protocol::api::{Filter, Page};

/// The default and the maximum number of items on a page.
pub const MAX_PAGE_SIZE: u32 = 1000;

/// Returns the `limit` of `filter`, clamped to the allowed range.
pub fn get_page_size(filter: &Filter) -> usize {
    filter.limit.unwrap_or(MAX_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE) as usize
}

/// Takes up to `limit` of `items`. If more remain, `next` is the cursor of the last one taken.
pub fn take_page<T>(mut items: impl Iterator<Item = T>, limit: usize, get_cursor: impl Fn(&T) -> String) -> Page<T> {
    let page_items: Vec<_> = items.by_ref().take(limit).collect();
    Page { next: items.next().and(page_items.last()).map(get_cursor), items: page_items }
}
