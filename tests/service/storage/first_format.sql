BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE jobs (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	suite TEXT NOT NULL, 
	state TEXT NOT NULL, 
	node TEXT, 
	attempts INTEGER NOT NULL, 
	deaths INTEGER NOT NULL, 
	"key" TEXT, 
	fingerprint TEXT, 
	summary TEXT NOT NULL, 
	result TEXT, 
	request TEXT, 
	PRIMARY KEY (seq), 
	UNIQUE (id), 
	UNIQUE ("key")
);
INSERT INTO "jobs" VALUES(1,'35c03013668c42fe','bench','suite.py','passed',NULL,1,0,NULL,NULL,'{"id":"35c03013668c42fe","kind":"bench","state":"passed","request":{"suite":"suite.py","params":{},"impls":null,"modes":["cold","hot","call"],"device":"cpu","source":{"files":{"suite.py":""},"upload":null,"git":null,"ref":null,"env":{},"requirements":[],"build":null},"baseline":null,"max_slowdown":0.03,"allow_broken_baseline":false,"pytest":null,"timeout_s":900.0,"allow_busy":false,"seed":null,"priority":0,"labels":{"commit":"abc"}},"waiting":null,"place":null,"attempts":1,"progress":{"done":1,"total":1},"error":null,"warnings":[],"device":{"uuid":"cpu","name":"x86_64 CPU","vendor":"cpu","arch":"cpu","index":0,"driver":null,"memory_mib":null,"cache_mib":null,"theoretical_gbps":null,"render_node":null},"environment":{"kernelyard":"0.1.0","seed":4105618183,"runner":"process","source":{"digest":"639bfa36c6548f4cf7cb68324d24159816005f8743e77baaf5cabf9777fb94a5","commit":null},"python":"3.11.7","torch":"2.13.0+cpu","triton":"3.6.0","threads":2,"node":"node"},"created_at":"2026-12-25T11:45:49.735418Z","started_at":"2026-12-25T11:45:49.768597Z","ended_at":"2026-12-25T11:45:52.850748Z"}','{"id":"35c03013668c42fe","kind":"bench","state":"passed","request":{"suite":"suite.py","params":{},"impls":null,"modes":["cold","hot","call"],"device":"cpu","source":{"files":{"suite.py":""},"upload":null,"git":null,"ref":null,"env":{},"requirements":[],"build":null},"baseline":null,"max_slowdown":0.03,"allow_broken_baseline":false,"pytest":null,"timeout_s":900.0,"allow_busy":false,"seed":null,"priority":0,"labels":{"commit":"abc"}},"waiting":null,"place":null,"attempts":1,"progress":{"done":1,"total":1},"error":null,"warnings":[],"device":{"uuid":"cpu","name":"x86_64 CPU","vendor":"cpu","arch":"cpu","index":0,"driver":null,"memory_mib":null,"cache_mib":null,"theoretical_gbps":null,"render_node":null},"environment":{"kernelyard":"0.1.0","seed":4105618183,"runner":"process","source":{"digest":"639bfa36c6548f4cf7cb68324d24159816005f8743e77baaf5cabf9777fb94a5","commit":null},"python":"3.11.7","torch":"2.13.0+cpu","triton":"3.6.0","threads":2,"node":"node"},"rows":[{"params":{"n":8},"impl":"add","status":"ok","detail":null,"timings":{"call":{"median_us":7.333499979722546,"low_us":6.376956504106563,"high_us":8.433524976680928,"samples":300,"timer":"wall","gbps":null,"tflops":null,"peak_share":null,"change":null}},"differs":null,"warnings":[],"versus":null}],"tests":[],"created_at":"2026-12-25T11:45:49.735418Z","started_at":"2026-12-25T11:45:49.768597Z","ended_at":"2026-12-25T11:45:52.850748Z"}',NULL);
INSERT INTO "jobs" VALUES(2,'6cf64847e8e7447b','test','suite.py','queued','node',1,0,NULL,NULL,'{"id":"6cf64847e8e7447b","kind":"test","state":"queued","request":{"suite":"suite.py","params":{},"impls":null,"modes":["cold","hot","call"],"device":"cpu","source":{"files":{"suite.py":""},"upload":null,"git":null,"ref":null,"env":{},"requirements":[],"build":null},"baseline":null,"max_slowdown":0.03,"allow_broken_baseline":false,"pytest":null,"timeout_s":900.0,"allow_busy":false,"seed":null,"priority":0,"labels":{}},"waiting":null,"place":null,"attempts":0,"progress":null,"error":null,"warnings":[],"device":null,"environment":{},"created_at":"2026-12-25T11:45:52.875704Z","started_at":null,"ended_at":null}',NULL,'{"suite":"suite.py","params":{},"impls":null,"modes":["cold","hot","call"],"device":"cpu","source":{"files":{"suite.py":"import os, pathlib, signal, time\nimport torch\nfrom kernelyard import Suite\n\nsuite = Suite(\"double\", params={\"n\": [8]})\n\n@suite.inputs\ndef inputs(n, device):\n    return (torch.randn(n, device=device),)\n\n@suite.reference\ndef reference(x):\n    return x * 2\n\ndone = []\n\n@suite.impl(\"add\")\ndef add(x):\n    if not done:\n        done.append(True)\n        print(''holding'', flush=True)\n        while not os.path.exists(''gate''): time.sleep(0.02)\n    return x * 2\n"},"upload":null,"git":null,"ref":null,"env":{},"requirements":[],"build":null},"baseline":null,"max_slowdown":0.03,"allow_broken_baseline":false,"pytest":null,"timeout_s":900.0,"allow_busy":false,"seed":null,"priority":0,"labels":{}}');
INSERT INTO "jobs" VALUES(3,'fff713829dab45b9','test','suite.py','queued',NULL,0,0,'first-format','314fd510b4faca2c5f7e5a31f4037be74a21e7510b2dd23a226fdda7ff108a64','{"id":"fff713829dab45b9","kind":"test","state":"queued","request":{"suite":"suite.py","params":{},"impls":null,"modes":["cold","hot","call"],"device":"cpu","source":{"files":{"suite.py":""},"upload":null,"git":null,"ref":null,"env":{},"requirements":[],"build":null},"baseline":null,"max_slowdown":0.03,"allow_broken_baseline":false,"pytest":null,"timeout_s":900.0,"allow_busy":false,"seed":null,"priority":0,"labels":{}},"waiting":null,"place":null,"attempts":0,"progress":null,"error":null,"warnings":[],"device":null,"environment":{},"created_at":"2026-12-25T11:45:53.031694Z","started_at":null,"ended_at":null}',NULL,'{"suite":"suite.py","params":{},"impls":null,"modes":["cold","hot","call"],"device":"cpu","source":{"files":{"suite.py":"import os, pathlib, signal, time\nimport torch\nfrom kernelyard import Suite\n\nsuite = Suite(\"double\", params={\"n\": [8]})\n\n@suite.inputs\ndef inputs(n, device):\n    return (torch.randn(n, device=device),)\n\n@suite.reference\ndef reference(x):\n    return x * 2\n\ndone = []\n\n@suite.impl(\"add\")\ndef add(x):\n    if not done:\n        done.append(True)\n        pass\n    return x * 2\n"},"upload":null,"git":null,"ref":null,"env":{},"requirements":[],"build":null},"baseline":null,"max_slowdown":0.03,"allow_broken_baseline":false,"pytest":null,"timeout_s":900.0,"allow_busy":false,"seed":null,"priority":0,"labels":{}}');
CREATE TABLE labels (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	seq INTEGER NOT NULL, 
	PRIMARY KEY (name, value, seq)
)
 WITHOUT ROWID

;
INSERT INTO "labels" VALUES('commit','abc',1);
CREATE INDEX ix_jobs_suite ON jobs (suite);
CREATE INDEX ix_jobs_kind ON jobs (kind);
CREATE INDEX ix_jobs_state ON jobs (state);
COMMIT;
