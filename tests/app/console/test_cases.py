from tests.operators import Tab


async def test_a_suggested_match_fills_in_the_side_that_the_case_is_not_about(market):
    tab = await Tab(market).sign_in_as("boss", "finance")
    ((case_id,),) = await market.sql(
        """
        INSERT INTO cases (id, kind, subject, summary, ours, theirs, opened_at) VALUES (
            'case_1', 'bank_line_unknown', 'bln_1', 'Unexplained.',
            '{"suggestions": [{"to": "setl_1", "utr": null, "day": "2027-05-02"}]}',
            '{"suggestions": [{"line": "bln_2", "utr": "X1", "day": "2027-05-03"}]}', now()
        ) RETURNING id
        """
    )
    assert set((await tab.get(f"/cases/{case_id}")).links) >= {
        "/console/find/setl_1",
        "/console/find/bln_2",
        "/console/ask/match?bank_line=bln_1&to=setl_1&case_id=case_1",
        "/console/ask/match?bank_line=bln_2&to=bln_1&case_id=case_1",
    }
