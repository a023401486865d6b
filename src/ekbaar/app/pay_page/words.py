"""All that the page says, apart from what `buyer_messages` says of a payment."""

from ekbaar.core.languages import Phrase

WORDS = {
    # The order
    "pay_shop": Phrase("Pay {shop}", "{shop} को भुगतान"),
    "to_pay": Phrase("Amount to pay", "भुगतान की रकम"),
    "total": Phrase("Order total", "ऑर्डर की रकम"),
    "order": Phrase("Order", "ऑर्डर"),
    "pay_by": Phrase("Pay by {time}", "{time} तक भुगतान करें"),
    "back_to_shop": Phrase("Back to {shop}", "{shop} पर लौटें"),
    # Headings, by stage
    "queuing": Phrase("You are in the queue", "आप कतार में हैं"),
    "choosing": Phrase("Choose how to pay", "भुगतान का तरीका चुनें"),
    "upi_app": Phrase("Pay in your UPI app", "अपने UPI ऐप से भुगतान करें"),
    "upi_qr": Phrase("Scan to pay", "स्कैन करके भुगतान करें"),
    "handed_over": Phrase("Waiting for your payment", "आपके भुगतान का इंतज़ार है"),
    "processing": Phrase("Payment processing", "भुगतान प्रोसेस हो रहा है"),
    "failed": Phrase("Payment not completed", "भुगतान नहीं हो पाया"),
    "paid": Phrase("Payment successful", "भुगतान सफल रहा"),
    "late": Phrase("Waiting for the shop", "दुकान के जवाब का इंतज़ार है"),
    "expired": Phrase("This order has expired", "इस ऑर्डर का समय खत्म हो गया"),
    "cancelled": Phrase("This order was cancelled", "यह ऑर्डर रद्द हो गया है"),
    # The waiting room
    "your_turn": Phrase(
        "Many people are paying just now. Your turn comes by {time}.",
        "अभी बहुत से लोग भुगतान कर रहे हैं। आपकी बारी {time} तक आ जाएगी।",
    ),
    "time_left": Phrase("Time until your turn", "आपकी बारी में बचा समय"),
    "place_kept": Phrase(
        "Your place is kept, even if you reload or close this page. You can then pay until {time}.",
        "पेज रीलोड या बंद करने पर भी आपकी जगह बनी रहेगी। बारी आने पर आप {time} तक भुगतान कर सकते हैं।",
    ),
    # Methods
    "method.upi_intent": Phrase("UPI app", "UPI ऐप"),
    "method.upi_qr": Phrase("UPI QR code", "UPI QR कोड"),
    "method.card": Phrase("Card", "कार्ड"),
    "method.netbanking": Phrase("Netbanking", "नेट बैंकिंग"),
    "method.wallet": Phrase("Wallet", "वॉलेट"),
    "hint.upi_intent": Phrase("Google Pay, PhonePe and others", "Google Pay, PhonePe और अन्य"),
    "hint.upi_qr": Phrase("Scan with any UPI app", "किसी भी UPI ऐप से स्कैन करें"),
    "hint.card": Phrase("Credit or debit", "क्रेडिट या डेबिट"),
    "hint.netbanking": Phrase("On your bank's website", "अपने बैंक की वेबसाइट पर"),
    "hint.wallet": Phrase("From your wallet's balance", "अपने वॉलेट के बैलेंस से"),
    "hint.over_upi_cap": Phrase("Most banks allow up to ₹1 lakh", "ज़्यादातर बैंकों की सीमा ₹1 लाख है"),
    "no_methods": Phrase(
        "We cannot take payments just now. Please try again in a minute.",
        "अभी भुगतान नहीं हो पा रहे हैं। कृपया एक मिनट बाद फिर कोशिश करें।",
    ),
    "refused": Phrase(
        "We could not start that payment. Please choose another way to pay.",
        "हम वह भुगतान शुरू नहीं कर पाए। कृपया कोई दूसरा तरीका चुनें।",
    ),
    "too_soon": Phrase(
        "We could not start that payment. Please wait a minute, and try again.",
        "हम वह भुगतान शुरू नहीं कर पाए। कृपया एक मिनट रुककर फिर कोशिश करें।",
    ),
    # While the buyer pays
    "open_app": Phrase("Open UPI app", "UPI ऐप खोलें"),
    "other_app": Phrase("Another UPI app", "कोई दूसरा UPI ऐप"),
    "or_scan": Phrase("On a computer? Scan this with your phone.", "कंप्यूटर पर हैं? इसे अपने फ़ोन से स्कैन करें।"),
    "qr_code": Phrase("QR code for paying {amount} by UPI", "UPI से {amount} का भुगतान करने का QR कोड"),
    "if_paid": Phrase(
        "If you have already paid, it is processing. Please do not pay again.",
        "अगर आप भुगतान कर चुके हैं, तो वह प्रोसेस हो रहा है। कृपया दोबारा भुगतान न करें।",
    ),
    "updates": Phrase("This page updates by itself.", "यह पेज अपने आप अपडेट होगा।"),
    "check_now": Phrase("Check now", "अभी जाँचें"),
    "offline": Phrase(
        "We cannot reach the server, and will keep trying. If you have paid, do not pay again.",
        "सर्वर से संपर्क नहीं हो पा रहा है। हम कोशिश करते रहेंगे। भुगतान कर चुके हैं, तो दोबारा न करें।",
    ),
    "not_paid_yet": Phrase("Not paid yet? Choose how to pay", "भुगतान नहीं किया? तरीका चुनें"),
    "other_ways": Phrase("Not paid yet? Pay another way", "भुगतान नहीं किया? दूसरा तरीका चुनें"),
    "rehearse": Phrase("Sandbox: play the UPI app or bank", "सैंडबॉक्स: UPI ऐप या बैंक की जगह जवाब दें"),
    # The hand-over
    "handing_over": Phrase("Opening the secure payment page", "सुरक्षित भुगतान पेज खुल रहा है"),
    "continue": Phrase("Continue", "आगे बढ़ें"),
    "go_back": Phrase("Go back", "वापस जाएँ"),
    "needs_script": Phrase(
        "That page needs JavaScript. Turn it on, or open this link in another browser.",
        "उस पेज के लिए JavaScript ज़रूरी है। उसे चालू करें, या यह लिंक किसी दूसरे ब्राउज़र में खोलें।",
    ),
    "did_not_open": Phrase(
        "The payment page did not open. Go back and try again.",
        "भुगतान पेज नहीं खुला। वापस जाकर फिर से कोशिश करें।",
    ),
    # Afterwards
    "paid_on": Phrase("Paid on", "भुगतान का समय"),
    "paid_with": Phrase("Paid with", "भुगतान का तरीका"),
    "bank_reference": Phrase("Bank reference", "बैंक रेफ़रेंस"),
    "payment_id": Phrase("Payment ID", "भुगतान आईडी"),
    "order_again": Phrase("To buy these items, place a new order.", "यह सामान खरीदने के लिए नया ऑर्डर करें।"),
    "expired_in_doubt": Phrase(
        "If money has left your account, please do not pay again: "
        "your order will be confirmed, or you will be refunded in full.",
        "अगर आपके खाते से पैसे कट गए हैं, तो दोबारा भुगतान न करें: या तो आपका ऑर्डर कन्फ़र्म होगा या पूरे पैसे वापस मिलेंगे।",
    ),
    "will_be_returned": Phrase(
        "If money has left your account, it will be returned in full.",
        "अगर आपके खाते से पैसे कटे हैं, तो पूरे पैसे वापस मिलेंगे।",
    ),
    "extra_payment": Phrase("Your payment of {amount}", "आपका {amount} का भुगतान"),
    "second_payment": Phrase("Your other payment of {amount}", "आपका {amount} का दूसरा भुगतान"),
    # Errors
    "bad_link": Phrase("This link does not work", "यह लिंक काम नहीं कर रहा"),
    "bad_link.advice": Phrase(
        "Check that you have the whole link, or open your order at the shop.",
        "देख लें कि लिंक पूरा है, या दुकान पर जाकर अपना ऑर्डर खोलें।",
    ),
    "outage": Phrase("We cannot show your payment just now", "अभी हम आपका भुगतान नहीं दिखा पा रहे हैं"),
    "outage.advice": Phrase(
        "If you have paid, please do not pay again. Check again in a moment.",
        "अगर आप भुगतान कर चुके हैं, तो कृपया दोबारा न करें। थोड़ी देर में फिर जाँचें।",
    ),
}
