"""Format 2: the tables of labelled mail and models.

Message bodies are not rewritten, so the step is quick and a damaged body cannot stop it.
"""

STATEMENTS: tuple[str, ...] = (
    "ALTER TABLE store ADD COLUMN last_batch_id BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE store ADD COLUMN next_fit_time DOUBLE PRECISION NOT NULL DEFAULT 0",
    "ALTER TABLE store ADD COLUMN fit_error TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE messages ADD COLUMN body_format INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE messages ADD COLUMN delivery {blob}",
    """CREATE TABLE labels (
        digest {blob} NOT NULL, user_name TEXT NOT NULL, created DOUBLE PRECISION NOT NULL, is_spam INTEGER NOT NULL,
        account TEXT NOT NULL, recipient TEXT NOT NULL DEFAULT '', sender_key TEXT NOT NULL DEFAULT '',
        is_personal INTEGER NOT NULL DEFAULT 0, is_suspect INTEGER NOT NULL DEFAULT 0, source TEXT NOT NULL DEFAULT '',
        history_id TEXT NOT NULL DEFAULT '', batch_id BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0,
        PRIMARY KEY (digest, user_name, created))""",
    """INSERT INTO labels (digest, user_name, created, is_spam, account)
       SELECT digest, teacher, learned, is_spam, teacher FROM lessons""",
    "DROP TABLE lessons",
    "CREATE INDEX labels_by_user ON labels (user_name)",
    "CREATE INDEX labels_by_account ON labels (account, created)",
    "CREATE TABLE suspects (digest {blob} PRIMARY KEY)",
    """CREATE TABLE source_states (source TEXT NOT NULL, batch_id BIGINT NOT NULL, state TEXT NOT NULL,
                                   PRIMARY KEY (source, batch_id))""",
    """CREATE TABLE model_versions (
        id BIGINT PRIMARY KEY, created DOUBLE PRECISION NOT NULL, source TEXT NOT NULL, description TEXT NOT NULL,
        revision BIGINT NOT NULL, batch_id BIGINT NOT NULL, is_undone INTEGER NOT NULL, figures TEXT NOT NULL)""",
)
