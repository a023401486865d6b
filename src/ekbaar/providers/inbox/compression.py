"""Compressing one webhook by itself. Most of it is its provider's field names, which a preset dictionary supplies."""

import zstandard

# Stored messages point into this, counting from its end. So add text only at its start, and change none.
_DICTIONARY = (
    # What Cashfree sends back of our own order
    b'{"data":{"order":{"order_id":"pmt_","order_currency":"INR","order_tags":{"order_id":"","method":"upi_intent"}},'
    b'"payment":{"cf_payment_id":"payment_message":"Success","payment_time":"{"upi":{"channel":"link","upi_id":"}},'
    b'"payment_group":"upi"},"customer_details":{"customer_id":"guest","customer_phone":"","customer_email":null,'
    b'"customer_name":null}},"event_time":"'
    # Payouts
    b'"TRANSFER_SUCCESS","cf_transfer_id":"transfer_id":"transfer_amount":"transfer_mode":"transfer_utr":"status_code":'
    b'"COMPLETED","beneficiary_details":{"beneficiary_id":"added_on":"updated_on":"payout.processed","payout":{"entity":'
    b'"fund_account_id":"fa_"fees":"purpose":"payout","utr":"mode":"IMPS","reference_id":"narration":"status_details":{'
    # Cashfree's disputes, refunds and payments
    b'"DISPUTE_CREATED","dispute":{"dispute_id":"dispute_type":"reason_code":"reason_description":"dispute_amount":'
    b'"respond_by":"resolved_at":"dispute_status":"order_details":{"REFUND_STATUS_WEBHOOK","refund":{"cf_refund_id":'
    b'"refund_id":"refund_amount":"refund_currency":"INR","refund_status":"SUCCESS","refund_arn":"refund_charge":0,'
    b'"refund_note":"status_description":"refund_type":"MERCHANT_INITIATED","refund_mode":"STANDARD","refund_splits":[],'
    b'"processed_at":"requested_speed":"processed_speed":"service_charge":0,"service_tax":0,"PAYMENT_FAILED_WEBHOOK",'
    b'"error_details":{"netbanking_bank_code":"netbanking_bank_name":"card":{"card_network":"instrument_id":"card_number":'
    b'x-webhook-signaturex-webhook-timestamp{"data":{"order":{"order_id":"pay_","order_amount":,"order_currency":"INR",'
    b'"order_tags":null},"payment":{"cf_payment_id":,"payment_status":"SUCCESS","payment_amount":,"payment_currency":"INR",'
    b'"payment_message":"","payment_time":"+05:30","bank_reference":"","auth_id":null,"payment_method":{"upi":{"channel":'
    b'null,"upi_id":"}},"payment_group":"upi"},"customer_details":{"customer_name":null,"customer_id":"","customer_email":'
    b'null,"customer_phone":"},"payment_gateway_details":{"gateway_name":"CASHFREE","gateway_order_id":"gateway_payment_id":'
    b'"gateway_status_code":null},"payment_offers":null},"event_time":"+05:30","type":"PAYMENT_SUCCESS_WEBHOOK"}'
    # Razorpay's
    b'"payment.dispute.created","dispute":{"entity":{"id":"disp_"amount_deducted":"phase":"evidence":{"refund.processed",'
    b'"contains":["refund","payment"],"refund":{"entity":{"id":"rfnd_"payment_id":"pay_"receipt":"acquirer_data":{"arn":'
    b'"batch_id":null,"status":"processed","speed_processed":"normal","speed_requested":"order.paid","amount_paid":'
    b'"amount_due":0,"offer_id":null,"attempts":"payment.failed","BAD_REQUEST_ERROR","customer","payment_authentication",'
    b'"netbanking","bank_transaction_id":"auth_code":"card":{"network":"last4":"token_id":"amount_transferred":0,'
    b'"base_amount":"upi_transaction_id":"payment.authorized","status":"authorized","captured":false,"fee":null,"tax":null,'
    b'x-razorpay-signature{"entity":"event","account_id":"acc_","event":"payment.captured","contains":["payment"],'
    b'"payload":{"payment":{"entity":{"id":"pay_","entity":"payment","amount":,"currency":"INR","status":"captured",'
    b'"order_id":"order_","invoice_id":null,"international":false,"method":"upi","amount_refunded":0,"refund_status":null,'
    b'"captured":true,"description":null,"card_id":null,"bank":null,"wallet":null,"vpa":"","upi":{"payer_account_type":'
    b'"bank_account","vpa":"","flow":"intent"},"email":"@gmail.com","contact":"+91","notes":[],"fee":0,"tax":0,'
    b'"error_code":null,"error_description":null,"error_source":null,"error_step":null,"error_reason":null,'
    b'"acquirer_data":{"rrn":""},"created_at":}}},"created_at":'
)
_RAW = zstandard.ZstdCompressionDict(_DICTIONARY, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
# Each keeps its tables from one message to the next, and so is only for the event loop's thread.
compress = zstandard.ZstdCompressor(dict_data=_RAW).compress
# It also reads what was compressed with no dictionary, as an upgrade's messages are.
decompress = zstandard.ZstdDecompressor(dict_data=_RAW).decompress
