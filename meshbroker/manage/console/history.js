// The charts' data: what this page has seen of the node and of each queue.

export const KEPT_S = 300;
const MAX_SAMPLES = 400;
const MAX_SUBJECTS = 200;
const subjects = new Map();

export const now = () => Date.now() / 1000;
export const forgetHistory = () => subjects.clear();

export function recordNode(overview) {
  return record("node", overview.queue_totals, overview.message_stats);
}

export function recordQueue(queue) {
  return record(JSON.stringify([queue.vhost, queue.name]), queue, queue.message_stats);
}

/** Returns the subject's samples, the newest last. */
function record(key, depth, stats) {
  const sample = {
    at: now(),
    ready: depth.messages_ready,
    unacked: depth.messages_unacknowledged,
    published: stats?.publish_details?.rate ?? 0,
    delivered: stats?.deliver_get_details?.rate ?? 0,
  };
  const recent = (subjects.get(key) ?? []).filter(({ at }) => at > sample.at - KEPT_S && at <= sample.at);
  const samples = [...recent, sample].slice(-MAX_SAMPLES);
  subjects.delete(key);
  subjects.set(key, samples);
  if (subjects.size > MAX_SUBJECTS) subjects.delete(subjects.keys().next().value);
  return samples;
}
