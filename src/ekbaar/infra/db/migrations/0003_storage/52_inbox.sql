DROP TABLE unencrypted_inbox;
