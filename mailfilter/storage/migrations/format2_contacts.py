"""Format 2: the tables of contacts, sent Message-IDs and outbound counts."""

STATEMENTS: tuple[str, ...] = (
    # `revision` grows with each write, and `generation` changes with each deletion.
    "CREATE TABLE contact_state (generation TEXT NOT NULL, revision BIGINT NOT NULL)",
    "INSERT INTO contact_state VALUES ('{new_id}', 0)",
    "CREATE TABLE contact_keys (secret TEXT PRIMARY KEY)",
    """CREATE TABLE contact_hashes (hash BIGINT NOT NULL, source_hash BIGINT NOT NULL, is_message INTEGER NOT NULL,
                                    day INTEGER NOT NULL, revision BIGINT NOT NULL, PRIMARY KEY (hash, source_hash))""",
    "CREATE INDEX contact_hashes_by_revision ON contact_hashes (revision)",
    """CREATE TABLE outbound_counts (login TEXT NOT NULL, time BIGINT NOT NULL, spam_count BIGINT NOT NULL,
                                     recipient_count BIGINT NOT NULL, PRIMARY KEY (time, login))""",
)
