async def test_the_buyers_page_plays_only_what_can_happen(rig, razorpay):
    await razorpay.order("ref_1")

    def choose(choice, **more):
        return rig.send("POST", "/control/buyer", data={"reference": "ref_1", "choice": choice, **more})

    assert (await rig.send("GET", "/control/buyer?reference=ref_2")).status == 404
    assert (await choose("dance")).status == 400
    assert (await choose("approve", back="/nowhere")).status == 400
    assert await razorpay.payments("ref_1") == []

    assert "shows this payment as captured" in (await choose("approve")).text
    refused = await choose("decline")
    assert (refused.status, "ref_1 is captured" in refused.text) == (409, True)
