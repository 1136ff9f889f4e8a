"""The tables of the first release."""

STATEMENTS = (
    """CREATE TABLE store (format INTEGER NOT NULL, id TEXT NOT NULL, revision BIGINT NOT NULL,
                           changed DOUBLE PRECISION NOT NULL)""",
    "INSERT INTO store VALUES (0, '{new_id}', 0, 0)",
    "CREATE TABLE messages (digest {blob} PRIMARY KEY, sent DOUBLE PRECISION NOT NULL, body {blob} NOT NULL)",
    """CREATE TABLE lessons (digest {blob} NOT NULL, teacher TEXT NOT NULL, is_spam INTEGER NOT NULL,
                             learned DOUBLE PRECISION NOT NULL, PRIMARY KEY (digest, teacher))""",
    "CREATE INDEX lessons_by_teacher ON lessons (teacher, learned)",
    "CREATE TABLE models (recipe TEXT PRIMARY KEY, revision BIGINT NOT NULL, data {blob} NOT NULL)",
)
