BEGIN TRANSACTION;
CREATE TABLE agentrt_budgets (key TEXT PRIMARY KEY, spent BIGINT NOT NULL, reserved BIGINT NOT NULL);
CREATE TABLE agentrt_cache (key TEXT PRIMARY KEY, value TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL);
CREATE TABLE agentrt_conversations (
            key TEXT PRIMARY KEY, tenant TEXT NOT NULL, id TEXT NOT NULL, state TEXT NOT NULL, run_id TEXT NOT NULL,
            entries BIGINT NOT NULL, progress TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL,
            fence TEXT NOT NULL, writes BIGINT NOT NULL, lease_until DOUBLE PRECISION NOT NULL);
INSERT INTO "agentrt_conversations" VALUES('a3045d82a7504d9c86ccf16cd7105b0d','"acme"','"sample"','idle','d8282aaba9e2d2e6f91dc3f711ca990e',17,'[10, 2, []]',1.79907352296273493762e+09,'4d49507f83e306d164b9472b146ae53c',7,0.0);
CREATE TABLE agentrt_entries (
            conversation TEXT NOT NULL, position BIGINT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (conversation, position));
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',0,'{"type":"run_start","run_id":"101fb601854bd371be61fb825b694eda","time":1799073522.9385467,"tenant":"acme","date_line":"Today is Monday, 2027-01-04 (Etc/UTC, UTC+00:00).","ceilings":{"max_turns":40,"max_output_tokens":null,"max_cost_usd":null,"loop_guard":true}}
{"type":"user","content":["Hello \u0000 é",{"type":"image","data":"iVBORy4uLi4=","media_type":"image/png"}]}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',2,'{"type":"spend","attempt":1,"model":"scripted","purpose":"turn","usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"time":1799073522.9412086,"seq":3,"cost_usd":0.00002}
{"type":"assistant","text":"Hi.","reasoning":"Hm.","usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"model":"scripted"}
{"type":"run_end","cause":"completed","time":1799073522.941274,"seq":4,"attempts":1,"elapsed_s":0.0026750070001071435}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',5,'{"type":"run_start","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","time":1799073522.944416,"tenant":"acme","overrides":{"config":{"max_turns":9}},"date_line":"Today is Monday, 2027-01-04 (Etc/UTC, UTC+00:00).","ceilings":{"max_turns":9,"max_output_tokens":null,"max_cost_usd":null,"loop_guard":true}}
{"type":"user","content":"Pay."}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',7,'{"type":"spend","attempt":1,"model":"scripted","purpose":"turn","usage":{"input_tokens":999,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"time":1799073522.9456937,"seq":3,"cost_usd":0.001009}
{"type":"assistant","tool_calls":[{"id":"X4IvEawJ6","name":"plan","arguments":{"steps":[{"title":"Pay","status":"in_progress"}]}}],"finish":"tool_calls","usage":{"input_tokens":999,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"model":"scripted","fingerprints":{"X4IvEawJ6":"111dc524a7632b30"}}
{"type":"tool_start","call_id":"X4IvEawJ6","time":1799073522.9519632}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',10,'{"type":"plan","steps":[{"id":"1","title":"Pay","status":"in_progress"}],"issued_ids":1}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',11,'{"type":"tool","call_id":"X4IvEawJ6","name":"plan","content":"1. [in_progress] Pay"}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',12,'{"type":"record","name":"seen","data":{"n":1}}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',13,'{"type":"note","content":"Go on."}');
INSERT INTO "agentrt_entries" VALUES('a3045d82a7504d9c86ccf16cd7105b0d',14,'{"type":"spend","attempt":2,"model":"scripted","purpose":"turn","usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"time":1799073522.959956,"seq":10,"cost_usd":0.00002}
{"type":"assistant","text":"Summary.","usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"model":"scripted"}
{"type":"run_end","cause":"completed","time":1799073522.960021,"seq":11,"attempts":2,"elapsed_s":0.01556463100041583}');
CREATE TABLE agentrt_events (
            run TEXT NOT NULL, last_seq BIGINT NOT NULL, conversation TEXT NOT NULL, data TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL, PRIMARY KEY (run, last_seq));
INSERT INTO "agentrt_events" VALUES('88063696dd06f7d41741e64a718c4fad',3,'a3045d82a7504d9c86ccf16cd7105b0d','{"type":"RunStarted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":1,"time":1799073522.9454684,"agent":null,"conversation_id":"sample","tenant":"acme","resumed":false}
{"type":"ModelStarted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":2,"time":1799073522.9455607,"attempt":1,"model":"scripted","purpose":"turn","provider":null,"server":null,"max_tokens":null,"request":null}
{"type":"ModelCompleted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":3,"time":1799073522.9457102,"attempt":1,"model":"scripted","purpose":"turn","usage":{"input_tokens":999,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"estimated":false,"cost_usd":0.001009,"duration_s":0.00012491599954955745,"finish":"tool_calls","request_id":null,"error":null,"status":null,"message":null,"request":null,"response":null}',1.17990735229550094606e+10);
INSERT INTO "agentrt_events" VALUES('88063696dd06f7d41741e64a718c4fad',4,'a3045d82a7504d9c86ccf16cd7105b0d','{"type":"ToolStarted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":4,"time":1799073522.9556413,"call_id":"X4IvEawJ6","name":"plan","arguments":null,"requested_name":null}',11799073522.9565);
INSERT INTO "agentrt_events" VALUES('88063696dd06f7d41741e64a718c4fad',6,'a3045d82a7504d9c86ccf16cd7105b0d','{"type":"PlanUpdated","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":5,"time":1799073522.9568722,"total":1,"completed":0,"steps":null}
{"type":"ToolCompleted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":6,"time":1799073522.95691,"call_id":"X4IvEawJ6","name":"plan","outcome":"ok","duration_s":0.0012722390001727035,"error":null,"arguments":null,"result":null}',1.17990735229578094485e+10);
INSERT INTO "agentrt_events" VALUES('88063696dd06f7d41741e64a718c4fad',7,'a3045d82a7504d9c86ccf16cd7105b0d','{"type":"NoteAdded","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":7,"time":1799073522.9589553,"source":"guard","text":null}',1.17990735229594421388e+10);
INSERT INTO "agentrt_events" VALUES('88063696dd06f7d41741e64a718c4fad',11,'a3045d82a7504d9c86ccf16cd7105b0d','{"type":"ModelStarted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":8,"time":1799073522.9598851,"attempt":2,"model":"scripted","purpose":"turn","provider":null,"server":null,"max_tokens":null,"request":null}
{"type":"TextDelta","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":9,"time":1799073522.9599166,"attempt":2,"text":"Summary."}
{"type":"ModelCompleted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":10,"time":1799073522.9599683,"attempt":2,"model":"scripted","purpose":"turn","usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"estimated":false,"cost_usd":0.00002,"duration_s":0.00005956899985903874,"finish":"stop","request_id":null,"error":null,"status":null,"message":null,"request":null,"response":null}
{"type":"RunCompleted","run_id":"d8282aaba9e2d2e6f91dc3f711ca990e","parent_run_id":null,"seq":11,"time":1799073522.9600356,"stop_cause":"completed","usage":{"input_tokens":1009,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":10},"cost_usd":0.001029,"turns":2,"text":null}',1.17990735229627342222e+10);
CREATE TABLE agentrt_format (version BIGINT NOT NULL);
INSERT INTO "agentrt_format" VALUES(2);
CREATE TABLE agentrt_reservations (
            id TEXT PRIMARY KEY, budget TEXT NOT NULL, amount BIGINT NOT NULL, expires DOUBLE PRECISION NOT NULL, input BIGINT NOT NULL DEFAULT 0);
CREATE TABLE agentrt_signals (
            id TEXT PRIMARY KEY, fence TEXT NOT NULL, data TEXT NOT NULL, state TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL);
CREATE INDEX agentrt_conversations_tenant ON agentrt_conversations (tenant, id);
CREATE INDEX agentrt_conversations_run ON agentrt_conversations (run_id);
CREATE INDEX agentrt_conversations_unfinished ON agentrt_conversations (tenant) WHERE state <> 'idle';
CREATE INDEX agentrt_events_conversation ON agentrt_events (conversation);
CREATE INDEX agentrt_events_expires ON agentrt_events (expires);
CREATE INDEX agentrt_reservations_budget ON agentrt_reservations (budget);
CREATE INDEX agentrt_cache_expires ON agentrt_cache (expires);
COMMIT;
