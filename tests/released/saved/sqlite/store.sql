BEGIN TRANSACTION;
CREATE TABLE charges (
    id INTEGER PRIMARY KEY, at DOUBLE PRECISION NOT NULL, kind TEXT NOT NULL,
    job TEXT NOT NULL, chain TEXT NOT NULL, server TEXT NOT NULL, cost TEXT NOT NULL, usd TEXT
);
INSERT INTO "charges" VALUES(1,1.80912240063998293881e+09,'charge','hourly','ca4fa27533de8378','shop','20','0.2');
INSERT INTO "charges" VALUES(2,1.80912240064442801472e+09,'charge','hourly','ca4fa27533de8378','shop','5','0.05');
INSERT INTO "charges" VALUES(3,1.80912240064442801472e+09,'settlement','hourly','ca4fa27533de8378','shop','3','0.03');
INSERT INTO "charges" VALUES(4,1.80925200063628411296e+09,'charge','batch','150d46080802f9b1','shop','20','0.2');
INSERT INTO "charges" VALUES(5,1.80925200064135909081e+09,'charge','batch','150d46080802f9b1','shop','20','0.2');
INSERT INTO "charges" VALUES(6,1.80930960075484108928e+09,'charge','scout','5d89705b81ae5c8e','model','0.128985','0.128985');
INSERT INTO "charges" VALUES(7,1.80930960117291808131e+09,'charge','scout','5d89705b81ae5c8e','model','0.128985','0.128985');
INSERT INTO "charges" VALUES(8,1.80930960117291808131e+09,'settlement','scout','5d89705b81ae5c8e','model','-0.126711','-0.126711');
INSERT INTO "charges" VALUES(9,1.80931320072815608971e+09,'charge','hourly','2990ef15ba281644','shop','20','0.2');
INSERT INTO "charges" VALUES(10,1.80931320073355603218e+09,'charge','hourly','2990ef15ba281644','shop','5','0.05');
INSERT INTO "charges" VALUES(11,1.80931320073355603218e+09,'settlement','hourly','2990ef15ba281644','shop','3','0.03');
INSERT INTO "charges" VALUES(12,1.8093132157979791165e+09,'charge','painter','589cf4ce3002bf13','model','0.128988','0.128988');
INSERT INTO "charges" VALUES(13,1.8093132157979791165e+09,'settlement','painter','589cf4ce3002bf13','model','-0.126711','-0.126711');
INSERT INTO "charges" VALUES(14,1.80931321580377101904e+09,'charge','painter','589cf4ce3002bf13','shop','20','0.2');
INSERT INTO "charges" VALUES(15,1.80931321580887389185e+09,'charge','painter','589cf4ce3002bf13','shop','20','0.2');
CREATE TABLE cron_runner (format_version INTEGER);
INSERT INTO "cron_runner" VALUES(1);
CREATE TABLE failures (job TEXT PRIMARY KEY, in_a_row INTEGER NOT NULL);
CREATE TABLE marks (key TEXT PRIMARY KEY);
CREATE TABLE pauses (job TEXT PRIMARY KEY, reason TEXT NOT NULL);
INSERT INTO "pauses" VALUES('resting','by `cron-runner pause`');
CREATE TABLE runs (
    run_id TEXT PRIMARY KEY, job TEXT NOT NULL, chain TEXT NOT NULL, continues TEXT UNIQUE,
    started_at DOUBLE PRECISION NOT NULL, status TEXT NOT NULL, spend TEXT, answer TEXT
);
INSERT INTO "runs" VALUES('ca4fa27533de8378','hourly','ca4fa27533de8378',NULL,1809122400.22447,'ok','28 credits','1. shop/create_image: done
2. shop/crawl: {"used":8}');
INSERT INTO "runs" VALUES('150d46080802f9b1','batch','150d46080802f9b1',NULL,1.80925200021923589712e+09,'refused','40 credits',NULL);
INSERT INTO "runs" VALUES('5d89705b81ae5c8e','scout','5d89705b81ae5c8e',NULL,1.80930960026167607299e+09,'ok','0.131259 USD','The fox is in the barn.');
INSERT INTO "runs" VALUES('2990ef15ba281644','hourly','2990ef15ba281644',NULL,1.80931320025691294668e+09,'ok','28 credits','1. shop/create_image: done
2. shop/crawl: {"used":8}');
INSERT INTO "runs" VALUES('589cf4ce3002bf13','painter','589cf4ce3002bf13',NULL,1.80931321527944493302e+09,'running',NULL,NULL);
CREATE TABLE schedules (
    job TEXT PRIMARY KEY, schedule TEXT NOT NULL,
    owed_since DOUBLE PRECISION NOT NULL, handled_through DOUBLE PRECISION NOT NULL
);
INSERT INTO "schedules" VALUES('hourly','0 * * * * UTC',1.80931320025691294668e+09,1.80931320025691294668e+09);
CREATE TABLE slots (job TEXT, slot DOUBLE PRECISION, PRIMARY KEY (job, slot));
INSERT INTO "slots" VALUES('hourly',1809313200.0);
CREATE TABLE tallies (
    key TEXT PRIMARY KEY, through BIGINT NOT NULL, spent TEXT NOT NULL,
    ends_at DOUBLE PRECISION NOT NULL
);
INSERT INTO "tallies" VALUES('(None, ''shop'', ''2027-05-01 00:00:00+00:00'', ''2027-06-01 00:00:00+00:00'', {})',11,'68',1811808000.0);
INSERT INTO "tallies" VALUES('(None, None, ''2027-05-01 00:00:00+00:00'', ''2027-06-01 00:00:00+00:00'', {''shop'': Decimal(''0.01'')})',11,'0.811259',1811808000.0);
INSERT INTO "tallies" VALUES('(None, None, ''2027-05-01 00:00:00+00:00'', ''2027-06-01 00:00:00+00:00'', {''model'': Decimal(''1''), ''shop'': Decimal(''0.01'')})',8,'0.531259',1811808000.0);
CREATE INDEX charges_by_time ON charges (at);
CREATE INDEX charges_by_chain ON charges (chain);
CREATE INDEX runs_by_job ON runs (job, started_at);
CREATE INDEX live_runs ON runs (chain) WHERE status = 'running';
COMMIT;
