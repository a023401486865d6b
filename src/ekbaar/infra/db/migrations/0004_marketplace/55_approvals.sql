-- What each approval concerns, so that it shows there and in the trail.

CREATE TABLE approval_subjects (
    subject_id  text COLLATE "C" NOT NULL,
    approval_id text COLLATE "C" NOT NULL REFERENCES approvals,
    PRIMARY KEY (subject_id, approval_id)
);
CREATE INDEX approval_subjects_by_approval ON approval_subjects (approval_id);

-- A request is encrypted, but its summary names the same things.
INSERT INTO approval_subjects
SELECT found[1], id FROM approvals, regexp_matches(summary, '\m([a-z]{3,4}_[0-9a-z]{28}|bln_[0-9]+)\M', 'g') AS found
UNION SELECT result_id, id FROM approvals WHERE result_id <> id
UNION SELECT found[1], id FROM approvals, regexp_matches(summary, '^Pay \S+ to (\S+), into') AS found
UNION SELECT found[1], id FROM approvals, regexp_matches(summary, '^Change (\S+): ') AS found;

UPDATE approvals SET status = 'REJECTED', note = 'Its maker was disabled.', decided_at = maker.disabled_at
FROM operators AS maker WHERE status = 'PENDING' AND maker.id = maker_id AND maker.disabled_at IS NOT NULL;

CREATE INDEX trail_by_operator ON trail (actor, id) WHERE actor ^@ 'operator ';
