// node rhea_scenarios.js SCENARIO SETTING, where SETTING is the JSON that test_rhea.py makes.
"use strict";
const { deepStrictEqual: equal, ok, rejects } = require("assert");
const { randomBytes } = require("crypto");
const { readFileSync } = require("fs");
const rhea = require("rhea");
const Connection = require("rhea/lib/connection");
const { disposition } = require("rhea/lib/frames");

const { types, message: codec } = rhea;
const setting = JSON.parse(process.argv[3]);
const { name } = setting;
const TIMEOUT_MS = 20000;
const DURABLE = { durable: 2, expiry_policy: "never" };
const TOPIC = { address: name, capabilities: ["topic"] };
const SOLE = { desired_capabilities: ["sole-connection-for-container"] };

async function until(condition) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    const value = condition();
    if (value) return value;
    ok(Date.now() < deadline, `waited too long for ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
}

const turn = () => new Promise(setImmediate); // rhea writes what is pending, in an order of its own
const range = (count) => [...Array(count).keys()];
const bodies = (received) => received.map((each) => each.message.body);
const history = ({ message }) => [Boolean(message.first_acquirer), message.delivery_count || 0];
const described = (code, fields) => types.wrap_described(fields, code);
const refused = (promise, condition) => rejects(promise, (error) => error.condition === condition);

async function connect(options = {}) {
  const { host, port, password } = setting;
  const container = rhea.create_container();
  const connection = container.connect({ host, port, username: "app", password, reconnect: false, ...options });
  let failure;
  container.on("error", (error) => (failure = error));
  connection.on("connection_error", (context) => (failure = context.error));
  connection.on("disconnected", (context) => (failure ||= context.error || new Error("disconnected")));
  await until(() => failure || connection.is_open());
  if (!failure) {
    const session = connection.create_session(); // the close of a refusal follows an open
    session.begin();
    await until(() => failure || session.is_open());
  }
  if (failure) throw failure;
  return connection;
}

async function close(endpoint) {
  await turn();
  endpoint.close();
  await until(() => !endpoint.is_remote_open());
}

async function attached(link, terminus) {
  link.on(link.is_receiver() ? "receiver_error" : "sender_error", () => {});
  await until(() => link.error || (link[terminus] && link[terminus].described));
  if (link.error) throw link.error;
  return link;
}

function sender(connection, target = name, options = {}) {
  return attached(connection.open_sender({ target, treat_modified_as_released: false, ...options }), "target");
}

function receiver(connection, source = name, options = {}) {
  const link = connection.open_receiver({ source, credit_window: 0, autoaccept: false, ...options });
  link.arrived = [];
  link.on("message", (context) => link.arrived.push(context));
  return attached(link, "source");
}

// Returns the state that the node answers with.
async function send(link, message, format) {
  await until(() => link.sendable());
  const delivery = link.send(message, undefined, format);
  await until(() => delivery.remote_state || link.error);
  if (!delivery.remote_state) throw link.error;
  return delivery.remote_state;
}

async function put(link, values, fields = {}) {
  for (const body of values) ok(codec.is_accepted((await send(link, { body, ...fields })).described()));
}

async function take(link, count) {
  await turn();
  link.add_credit(count - link.arrived.length - link.credit);
  await until(() => link.arrived.length >= count);
  return link.arrived.splice(0, count);
}

const get = async (link) => (await take(link, 1))[0];

// rhea has no event for a drain that uses all its credit, so there must be more than enough.
async function drain(link) {
  let drained = false;
  await turn();
  link.once("receiver_drained", () => (drained = true));
  link.add_credit(100);
  link.drain_credit();
  await until(() => drained);
  link.drain = false;
  return link.arrived.splice(0);
}

async function manage(connection, subject, to, body) {
  const pair = { name: `pair-${to}`, snd_settle_mode: 1, properties: { paired: true } };
  const requests = await sender(connection, "/management", pair);
  const session = connection.create_session(); // rhea tells a session's links apart by name alone
  session.begin();
  const replies = await receiver(session, "/management", pair);
  await until(() => requests.sendable());
  requests.send({ message_id: "1", subject, to, reply_to: "$me", body });
  return (await get(replies)).message;
}

// rhea has no transactions of its own.
function coordinator(connection) {
  const link = connection.open_sender({});
  link.local.attach.target = described(0x30, []);
  const order = async (code, fields) => {
    const writer = new types.Writer();
    writer.write(described(code, fields));
    await turn();
    return send(link, Buffer.concat([Buffer.from([0, 0x53, 0x77]), writer.toBuffer()]), 0);
  };
  return {
    declare: async () => types.unwrap((await order(0x31, [])).value[0]),
    discharge: async (id, fail) => ok(codec.is_accepted((await order(0x32, [id, fail])).described())),
  };
}

const scenarios = {
  async a_client_logs_in_by_password_or_anonymously() {
    await put(await sender(await connect()), [1, 2]);
    await refused(connect({ password: "wrong" }), "amqp:unauthorized-access");
    for (const username of ["anonymous", undefined]) {
      const visitor = await connect({ username, password: undefined });
      (await get(await receiver(visitor))).delivery.accept();
      await refused(sender(visitor), "amqp:unauthorized-access");
    }
  },

  async a_client_logs_in_by_certificate_over_tls() {
    const mechanisms = rhea.sasl.client_mechanisms();
    mechanisms.enable_external();
    const tls = {
      transport: "tls",
      port: setting.tls_port,
      servername: "localhost",
      ca: readFileSync(setting.ca_file),
      cert: readFileSync(setting.certificate_file),
      key: readFileSync(setting.key_file),
    };
    await put(await sender(await connect(tls)), ["secret"]);
    const reader = await connect({ ...tls, username: undefined, sasl_mechanisms: mechanisms });
    equal((await get(await receiver(reader))).message.body, "secret");
    await refused(sender(reader), "amqp:unauthorized-access");
  },

  async the_hostname_picks_a_virtual_host_in_which_a_container_may_be_sole() {
    const red = { hostname: "vhost:red", container_id: name, ...SOLE };
    await put(await sender(await connect(red)), ["red"]);
    await refused(connect(red), "amqp:invalid-field");
    await refused(receiver(await connect({ container_id: name }), `/queues/${name}`), "amqp:not-found");
    await rejects(connect({ hostname: "vhost:green" }), /green/);
  },

  async an_idle_connection_is_sent_heartbeats() {
    Connection.prototype.idle = () => {}; // so that a stall of this machine is no failure
    const connection = await connect({ idle_time_out: 1000 });
    let beats = 0;
    connection.socket.on("data", (data) => (beats += data.length === 8));
    await until(() => beats >= 2);
    await close(connection);
  },

  async credit_is_exact_and_a_drain_uses_up_the_rest() {
    const connection = await connect();
    await put(await sender(connection), range(8));
    const [first, second] = [await receiver(connection), await receiver(connection)];
    for (const each of await take(first, 3)) each.delivery.accept();
    equal(bodies(await drain(second)), [3, 4, 5, 6, 7]);
    equal([first.arrived, second.credit, await drain(first)], [[], 0, []]);
    await put(await sender(connection), [8]);
    equal((await get(second)).message.body, 8);
  },

  async an_echo_is_answered_for_each_kind_of_link_and_for_a_session() {
    const connection = await connect();
    const [from, to] = [await receiver(connection), await sender(connection)];
    await put(to, [1, 2]);
    await get(from);
    const { session } = from;
    const [output, onFlow] = [session.output, session.on_flow];
    const echo = async (link) => {
      let answer;
      session.on_flow = (frame) => onFlow.call(session, (answer = frame));
      session.output = (frame) => output.call(session, Object.assign(frame, { echo: true }));
      session._write_flow(link);
      session.output = output;
      const flow = (await until(() => answer)).performative;
      return [flow.handle ?? null, flow.delivery_count ?? null, flow.link_credit ?? null, Boolean(flow.echo)];
    };
    equal(await echo(from), [from.remote.attach.handle, 1, 0, false]);
    equal(await echo(to), [to.remote.attach.handle, 2, to.credit, false]);
    equal(await echo(undefined), [null, null, null, false]);
  },

  async one_unsettled_delivery_stops_the_node_at_the_window_until_it_is_settled() {
    const connection = await connect();
    const to = await sender(connection, name, { snd_settle_mode: 1 });
    for (const body of range(2500)) {
      if (!to.sendable()) await until(() => to.sendable());
      to.send({ body });
    }
    const from = await receiver(await connect(), name, { credit_window: 500 });
    from.on("message", ({ message, delivery }) => message.body && delivery.accept());
    await until(() => from.arrived.length >= 2048);
    await put(await sender(connection), [2500]);
    equal(from.arrived.length, 2048);
    from.arrived[0].delivery.accept();
    await until(() => from.arrived.length === 2501);
    equal(bodies(from.arrived), range(2501));
  },

  async large_messages_cross_in_small_frames_up_to_the_limit() {
    const connection = await connect({ max_frame_size: 4096 });
    const [to, content] = [await sender(connection), randomBytes(1 << 20)];
    await put(to, [codec.data_section(content), content.toString("hex")], { durable: true });
    const [data, text] = bodies(await take(await receiver(connection), 2));
    ok(data.content.equals(content) && text === content.toString("hex"));
    equal(to.max_message_size, 4 << 20);
    await refused(send(to, { body: Buffer.alloc(5 << 20) }), "amqp:link:message-size-exceeded");
    await put(await sender(connection), ["alive"]);
  },

  async the_later_frames_of_a_delivery_need_no_id_or_tag() {
    const connection = await connect();
    const [to, body] = [await sender(connection), randomBytes(400000)];
    const output = to.session.output;
    let frames = 0;
    to.session.output = (frame, payload) => {
      if (payload && frames++) Object.assign(frame, { delivery_id: null, delivery_tag: null, settled: null });
      output.call(to.session, frame, payload);
    };
    await put(to, [body]);
    ok(frames > 2 && (await get(await receiver(connection))).message.body.equals(body));
  },

  async outcomes_requeue_count_annotate_and_dead_letter() {
    const connection = await connect();
    const dead = await receiver(connection, `${name}-dead`);
    const limits = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": `${name}-dead` };
    const reply = await manage(connection, "PUT", `/queues/${name}`, { durable: true, arguments: limits });
    equal([reply.subject, reply.correlation_id], ["201", "1"]);
    await put(await sender(connection), ["a", "b"]);
    const [from, seen] = [await receiver(connection), []];
    for (const settle of [
      (delivery) => delivery.release(),
      (delivery) => delivery.modified({ delivery_failed: true, message_annotations: { "x-why": "busy" } }),
      (delivery) => delivery.reject({ condition: "app:bad" }),
      (delivery) => delivery.modified({ undeliverable_here: true }),
    ]) {
      seen.push(await get(from));
      settle(seen.at(-1).delivery);
    }
    equal(bodies(seen), ["a", "a", "a", "b"]);
    equal(seen.map(history), [[true, 0], [false, 0], [false, 1], [true, 0]]);
    const letters = await take(dead, 2);
    const notes = letters[0].message.message_annotations;
    equal([bodies(letters), notes["x-why"], notes["x-opt-deaths"][0].reason], [["a", "b"], "busy", "rejected"]);
    ok(codec.is_released((await send(await sender(connection, "/exchanges/amq.direct"), {})).described()));
  },

  async a_lost_link_applies_its_default_outcome() {
    const connection = await connect();
    await put(await sender(connection), ["job"]);
    const seen = [];
    for (const outcome of [described(0x26, []), described(0x27, [true]), undefined, described(0x24, [])]) {
      const from = await receiver(connection, { address: name, default_outcome: outcome });
      seen.push(history(await get(from)));
      await close(from);
    }
    equal(seen, [[true, 0], [false, 0], [false, 1], [false, 2]]);
    equal(await drain(await receiver(connection)), []);
  },

  async every_settle_mode_takes_a_message_once() {
    const connection = await connect();
    for (const modes of [{ snd_settle_mode: 0 }, { snd_settle_mode: 1 }, { rcv_settle_mode: 1 }]) {
      const to = await sender(connection, name, modes);
      const from = await receiver(connection, name, { ...modes, autoaccept: true });
      await until(() => to.sendable());
      const sent = to.send({ body: "once" });
      const { delivery } = await get(from);
      if (modes.rcv_settle_mode) {
        await until(() => sent.remote_state && delivery.remote_settled);
        ok(!sent.remote_settled);
        sent.update(true);
      } else await until(() => sent.remote_settled);
      await close(from);
      equal(await drain(await receiver(connection)), []);
    }
  },

  async a_request_is_answered_through_the_relay_to_a_dynamic_queue() {
    const [asker, responder] = [await connect(), await connect()];
    const inbox = await receiver(asker, { dynamic: true });
    await put(await sender(asker), ["ping"], { reply_to: inbox.source.address, correlation_id: 7 });
    const { reply_to: to, correlation_id } = (await get(await receiver(responder, `/queues/${name}`))).message;
    const relay = await sender(responder, {});
    equal((await send(relay, { to: "/exchanges/missing" })).error.condition, "amqp:not-found");
    await put(relay, ["pong"], { to, correlation_id });
    const { message } = await get(inbox);
    equal([message.body, message.correlation_id], ["pong", 7]);
    await close(inbox);
    await refused(sender(responder, to), "amqp:not-found");
  },

  async selectors_and_browsers_leave_the_rest() {
    const connection = await connect();
    const to = await sender(connection);
    for (const n of range(4)) await put(to, [n], { application_properties: { n } });
    const from = (more) => receiver(connection, { address: name, ...more });
    equal(bodies(await drain(await from({ filter: rhea.filter.selector("n > 2") }))), [3]);
    equal(bodies(await drain(await from({ distribution_mode: "copy" }))), [0, 1, 2]);
    equal((await drain(await from({}))).map(history), Array(3).fill([true, 0]));
    await refused(from({ filter: rhea.filter.selector("n >") }), "amqp:invalid-field");
  },

  async a_durable_subscription_lasts_until_its_link_is_closed() {
    const to = await sender(await connect(), TOPIC);
    const source = { ...TOPIC, ...DURABLE, filter: { "no-local": described(0x468c00000003, []) } };
    const subscribe = async () => receiver(await connect({ container_id: name }), source, { name: "sub" });
    await close((await subscribe()).connection);
    await put(to, ["away"]);
    const from = await subscribe();
    await put(await sender(from.connection, TOPIC), ["own"]);
    equal(bodies(await drain(from)), ["away"]);
    await close(from);
    await put(to, ["unheard"]);
    equal(await drain(await subscribe()), []);
  },

  async the_members_of_a_global_subscription_compete() {
    const source = { address: name, capabilities: ["topic", "shared", "global"] };
    const join = async (number) => receiver(await connect(), source, { name: `${name}|${number}` });
    const [first, second, alone] = [await join(1), await join(2), await receiver(await connect(), TOPIC)];
    await put(await sender(await connect(), TOPIC), [1, 2]);
    equal(bodies([await get(first), await get(second)]), [1, 2]);
    equal(bodies(await drain(alone)), [1, 2]);
  },

  async an_accept_in_a_transaction_comes_back_unless_it_is_committed() {
    const connection = await connect();
    await put(await sender(connection), ["job"]);
    const [control, from] = [coordinator(connection), await receiver(connection)];
    for (const [fail, expected] of [[true, [true, 0]], [false, [false, 1]]]) {
      const id = await control.declare();
      const received = await get(from);
      equal(history(received), expected);
      received.delivery.update(true, described(0x34, [id, described(0x24, [])]));
      await control.discharge(id, fail);
    }
    await close(from);
    equal(await drain(await receiver(connection)), []);
  },

  async an_accept_may_be_settled_after_its_transaction_is_committed() {
    const connection = await connect();
    await put(await sender(connection), ["job"]);
    const [control, from] = [coordinator(connection), await receiver(connection)];
    const id = await control.declare();
    const { delivery } = await get(from);
    const state = described(0x34, [id, described(0x24, [])]);
    delivery.update(false, state);
    await control.discharge(id, false);
    await until(() => delivery.remote_settled);
    from.session.output(disposition({ role: true, first: delivery.id, settled: true, state }));
    equal(await drain(await receiver(connection)), []);
  },

  async a_group_keeps_to_its_receiver_and_a_scheduled_message_waits() {
    const connection = await connect();
    const [to, first, second] = [await sender(connection), await receiver(connection), await receiver(connection)];
    await put(to, ["never"], { message_annotations: { "x-opt-delivery-delay": 3600000 } });
    await put(to, ["a1", "a2"], { group_id: "a" });
    await put(to, ["soon"], { message_annotations: { "x-opt-delivery-time": new Date(Date.now() + 100) } });
    equal(bodies([await get(first), await get(second), ...(await drain(first))]), ["a1", "soon", "a2"]);
  },

  async a_message_keeps_its_fields() {
    const connection = await connect();
    const sent = {
      durable: true,
      priority: 7,
      message_id: rhea.string_to_uuid(rhea.generate_uuid()),
      user_id: "app",
      subject: "subject",
      creation_time: new Date(1500),
      group_sequence: 3,
      application_properties: { text: "é", number: -1.5, yes: true },
      body: { list: [1, "two", null], bytes: Buffer.from([0, 255]) },
      footer: { "x-sum": 1 },
    };
    await put(await sender(connection), [sent.body], sent);
    const { message } = await get(await receiver(connection));
    message.user_id = String(message.user_id);
    equal(Object.fromEntries(Object.keys(sent).map((key) => [key, message[key]])), sent);
  },
};

scenarios[process.argv[2]]().then(
  () => process.stdout.write("passed\n", () => process.exit(0)),
  (error) => process.stderr.write(`${error.stack || JSON.stringify(error)}\n`, () => process.exit(1)),
);
