CREATE TABLE {name}_manifest (json text NOT NULL);

CREATE TABLE {name}_documents (
    serial bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text COLLATE "C" NOT NULL,
    -- The SHA-256 of the id, which may be too long for an index.
    key text COLLATE "C" NOT NULL,
    record text NOT NULL,
    facets bytea[] NOT NULL,
    passages integer NOT NULL,
    length bigint NOT NULL,
    UNIQUE (owner, key) INCLUDE (passages, length)
);

CREATE TABLE {name}_passages (
    document bigint NOT NULL REFERENCES {name}_documents ON DELETE CASCADE,
    chunk integer NOT NULL,
    owner text COLLATE "C" NOT NULL,
    passage text NOT NULL,
    embedding {vector},
    PRIMARY KEY (document, chunk)
);
CREATE INDEX ON {name}_passages (owner);

-- It has no foreign key, which would be checked for every row. Deletes name it themselves.
CREATE TABLE {name}_postings (
    owner text COLLATE "C" NOT NULL,
    term text COLLATE "C" NOT NULL,
    document bigint NOT NULL,
    chunk integer NOT NULL,
    count integer NOT NULL,
    length integer NOT NULL
);
CREATE INDEX ON {name}_postings (term, owner) INCLUDE (document, chunk, count, length);
CREATE INDEX ON {name}_postings (document);
