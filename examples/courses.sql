-- The made-up catalogue behind courses.yaml. The first start loads it into courses.sqlite3 in the data folder.
CREATE TABLE IF NOT EXISTS courses (
    id TEXT PRIMARY KEY COLLATE NOCASE,
    title TEXT NOT NULL,
    level TEXT NOT NULL,
    weeks INTEGER NOT NULL,
    summary TEXT NOT NULL
);
INSERT OR IGNORE INTO courses VALUES
    ('PY-101', 'Python Foundations', 'beginner', 6, 'Variables, functions, files and first programs in Python.'),
    ('PY-201', 'Testing in Python', 'intermediate', 4, 'Unit tests, fixtures and property tests.'),
    ('PY-301', 'Concurrent Python', 'advanced', 5, 'Threads, processes and asyncio, and when each one pays.'),
    ('DB-101', 'SQL for Analysts', 'beginner', 5, 'Queries, joins and window functions on real data.'),
    ('DB-201', 'Database Design', 'intermediate', 6, 'Schemas, indexes and transactions in PostgreSQL.'),
    ('ML-101', 'Machine Learning Basics', 'beginner', 8, 'Regression, classification and honest evaluation in Python.'),
    ('ML-301', 'Agents and Tools', 'advanced', 4, 'Language models that call tools, and how to keep them safe.'),
    ('WEB-101', 'The Web from Scratch', 'beginner', 6, 'HTTP, HTML, CSS and a little JavaScript.');
