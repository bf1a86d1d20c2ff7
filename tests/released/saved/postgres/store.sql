SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.charges (
    id bigint NOT NULL,
    at double precision NOT NULL,
    kind text NOT NULL,
    job text NOT NULL,
    chain text NOT NULL,
    server text NOT NULL,
    cost text NOT NULL,
    usd text
);
ALTER TABLE public.charges ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.charges_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.cron_runner (
    format_version integer
);
CREATE TABLE public.failures (
    job text NOT NULL,
    in_a_row integer NOT NULL
);
CREATE TABLE public.marks (
    key text NOT NULL
);
CREATE TABLE public.pauses (
    job text NOT NULL,
    reason text NOT NULL
);
CREATE TABLE public.runs (
    run_id text NOT NULL,
    job text NOT NULL,
    chain text NOT NULL,
    continues text,
    started_at double precision NOT NULL,
    status text NOT NULL,
    spend text,
    answer text
);
CREATE TABLE public.schedules (
    job text NOT NULL,
    schedule text NOT NULL,
    owed_since double precision NOT NULL,
    handled_through double precision NOT NULL
);
CREATE TABLE public.slots (
    job text NOT NULL,
    slot double precision NOT NULL
);
CREATE TABLE public.tallies (
    key text NOT NULL,
    through bigint NOT NULL,
    spent text NOT NULL,
    ends_at double precision NOT NULL
);
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (1, 1809122400.753452, 'charge', 'hourly', '7fc1de933f11dc01', 'shop', '20', '0.2');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (2, 1809122400.759664, 'charge', 'hourly', '7fc1de933f11dc01', 'shop', '5', '0.05');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (3, 1809122400.759664, 'settlement', 'hourly', '7fc1de933f11dc01', 'shop', '3', '0.03');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (4, 1809252000.697022, 'charge', 'batch', '64c003069df35740', 'shop', '20', '0.2');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (5, 1809252000.709244, 'charge', 'batch', '64c003069df35740', 'shop', '20', '0.2');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (6, 1809309600.860376, 'charge', 'scout', 'f9a6a866dd78be45', 'model', '0.128985', '0.128985');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (7, 1809309601.362746, 'charge', 'scout', 'f9a6a866dd78be45', 'model', '0.128985', '0.128985');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (8, 1809309601.362746, 'settlement', 'scout', 'f9a6a866dd78be45', 'model', '-0.126711', '-0.126711');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (9, 1809313200.800383, 'charge', 'hourly', '685f2a9819df52aa', 'shop', '20', '0.2');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (10, 1809313200.81008, 'charge', 'hourly', '685f2a9819df52aa', 'shop', '5', '0.05');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (11, 1809313200.81008, 'settlement', 'hourly', '685f2a9819df52aa', 'shop', '3', '0.03');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (12, 1809313215.845895, 'charge', 'painter', 'dab2d25db037b217', 'model', '0.128988', '0.128988');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (13, 1809313215.845895, 'settlement', 'painter', 'dab2d25db037b217', 'model', '-0.126711', '-0.126711');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (14, 1809313215.85872, 'charge', 'painter', 'dab2d25db037b217', 'shop', '20', '0.2');
INSERT INTO public.charges OVERRIDING SYSTEM VALUE VALUES (15, 1809313215.867286, 'charge', 'painter', 'dab2d25db037b217', 'shop', '20', '0.2');
INSERT INTO public.cron_runner VALUES (1);
INSERT INTO public.pauses VALUES ('resting', 'by `cron-runner pause`');
INSERT INTO public.runs VALUES ('7fc1de933f11dc01', 'hourly', '7fc1de933f11dc01', NULL, 1809122400.3556, 'ok', '28 credits', '1. shop/create_image: done
2. shop/crawl: {"used":8}');
INSERT INTO public.runs VALUES ('64c003069df35740', 'batch', '64c003069df35740', NULL, 1809252000.309085, 'refused', '40 credits', NULL);
INSERT INTO public.runs VALUES ('f9a6a866dd78be45', 'scout', 'f9a6a866dd78be45', NULL, 1809309600.349066, 'ok', '0.131259 USD', 'The fox is in the barn.');
INSERT INTO public.runs VALUES ('685f2a9819df52aa', 'hourly', '685f2a9819df52aa', NULL, 1809313200.357567, 'ok', '28 credits', '1. shop/create_image: done
2. shop/crawl: {"used":8}');
INSERT INTO public.runs VALUES ('dab2d25db037b217', 'painter', 'dab2d25db037b217', NULL, 1809313215.359137, 'running', NULL, NULL);
INSERT INTO public.schedules VALUES ('hourly', '0 * * * * UTC', 1809313200.357567, 1809313200.357567);
INSERT INTO public.slots VALUES ('hourly', 1809313200);
INSERT INTO public.tallies VALUES ('(None, None, ''2027-05-01 00:00:00+00:00'', ''2027-06-01 00:00:00+00:00'', {''model'': Decimal(''1''), ''shop'': Decimal(''0.01'')})', 8, '0.531259', 1811808000);
INSERT INTO public.tallies VALUES ('(None, ''shop'', ''2027-05-01 00:00:00+00:00'', ''2027-06-01 00:00:00+00:00'', {})', 11, '68', 1811808000);
INSERT INTO public.tallies VALUES ('(None, None, ''2027-05-01 00:00:00+00:00'', ''2027-06-01 00:00:00+00:00'', {''shop'': Decimal(''0.01'')})', 11, '0.811259', 1811808000);
SELECT pg_catalog.setval('public.charges_id_seq', 15, true);
ALTER TABLE ONLY public.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.failures
    ADD CONSTRAINT failures_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_continues_key UNIQUE (continues);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY public.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.slots
    ADD CONSTRAINT slots_pkey PRIMARY KEY (job, slot);
ALTER TABLE ONLY public.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (key);
CREATE INDEX charges_by_chain ON public.charges USING btree (chain);
CREATE INDEX charges_by_time ON public.charges USING btree (at);
CREATE INDEX live_runs ON public.runs USING btree (chain) WHERE (status = 'running'::text);
CREATE INDEX runs_by_job ON public.runs USING btree (job, started_at);
