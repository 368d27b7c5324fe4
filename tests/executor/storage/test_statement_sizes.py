"""Rows are split among statements of few sizes, because the driver keeps each size compiled."""

from executor.storage.group_commit import rows_by_statement


def test_every_row_is_in_one_statement_and_keeps_its_place():
    for count in range(1300):
        rows = list(range(count))
        parts = list(rows_by_statement(rows))
        assert [row for part in parts for row in part] == rows
        assert all(parts)


def test_the_statements_of_all_sizes_together_hold_few_rows():
    sizes = {len(part) for count in range(3000) for part in rows_by_statement(range(count))}
    assert sum(sizes) < 2000


def test_a_usual_batch_takes_one_statement_and_a_large_one_few():
    assert len(list(rows_by_statement(range(31)))) == 1
    assert max(len(list(rows_by_statement(range(count)))) for count in range(1000)) <= 6
