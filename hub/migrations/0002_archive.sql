-- The Git objects, charts and build outputs of the commits in use. `id` is random. `name` and `body` are encrypted
-- with a key from the keys file, and encoded as base64.
CREATE TABLE archive (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    body TEXT NOT NULL
);
