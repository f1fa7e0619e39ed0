import type { ServerInfo, StreamConfig } from 'nats'
import { StoreError } from '../../errors.js'
import { MAX_ENTRY_BYTES } from '../port.js'

// What Belay requires of servers and streams. Each of these would otherwise lose data or stall, and say nothing.

const MIN_PAYLOAD = MAX_ENTRY_BYTES + 4096

const refuseServer = (location: string, fault: string) =>
  new StoreError('store_refused', `The server at ${location} ${fault}`)

/** Before 2.15, a server rewrites a file of messages without syncing it, even with `sync_interval: always`. */
export function checkVersion(version: string, location: string): void {
  const [major = 0, minor = 0] = version.split('.').map(Number)
  if (major * 1000 + minor >= 2015) return
  const fault = `is nats-server ${version}, which can lose acknowledged writes in a power cut. Upgrade it to 2.15 or later.`
  throw refuseServer(location, fault)
}

/** A leaf node that stands alone reports its own name as that of its cluster. */
export const isInCluster = ({ cluster, server_name }: ServerInfo): boolean => !!cluster && cluster !== server_name

/** Checks the server that took the connection. It may only pass requests on, to its cluster or to a `domain`. */
export function checkServer(server: ServerInfo & { domain?: string }, location: string, domain?: string): void {
  const { version, max_payload, jetstream } = server
  if (jetstream && (domain === undefined || domain === server.domain)) checkVersion(version, location)
  if (!jetstream && !isInCluster(server) && domain === undefined) {
    const next = 'Add a jetstream block to its configuration or, if it is a leaf node, give the domain of its hub.'
    throw refuseServer(location, `has JetStream turned off. ${next}`)
  }
  if (max_payload >= MIN_PAYLOAD) return
  throw refuseServer(location, `has a max_payload of ${max_payload}. Raise it to 1MB, the default.`)
}

type Config = StreamConfig & { persist_mode?: string }

const REMAKE =
  "That cannot be changed on a stream. Use another namespace, or delete the store's streams, with all that they hold, " +
  'so that Belay makes them anew.'

function faultIn(config: Config, perSubject: number): string | undefined {
  const has = (name: keyof Config, harm: string) => `has ${name}: ${JSON.stringify(config[name])}, which ${harm}.`
  const change = (name: keyof Config, harm: string, to: unknown) => `${has(name, harm)} Set it to ${String(to)}.`
  const isLimited = config.max_bytes > 0 || config.max_msgs > 0

  if (String(config.storage) !== 'file') return `${has('storage', 'is lost in a restart')} ${REMAKE}`
  if (config.persist_mode === 'async') return `${has('persist_mode', 'loses writes in a crash')} ${REMAKE}`
  if (String(config.retention) === 'workqueue') return `${has('retention', 'drops what is consumed')} ${REMAKE}`
  if (String(config.retention) !== 'limits') return change('retention', 'drops what no consumer wants', 'limits')
  if (config.max_age > 0) return change('max_age', 'drops old data', 0)
  if (config.discard_new_per_subject) return change('discard_new_per_subject', 'refuses writes', false)
  if (isLimited && String(config.discard) !== 'new') return change('discard', 'drops old data at its limit', 'new')
  if (Math.max(config.max_msgs_per_subject, 0) !== Math.max(perSubject, 0)) {
    const harm = perSubject > 0 ? 'brings back what was replaced' : 'drops the start of a journal'
    return change('max_msgs_per_subject', harm, perSubject)
  }
  if (config.subject_transform) return `${has('subject_transform', 'hides what is written')} Remove it.`
  if (config.no_ack) return change('no_ack', 'leaves writes unanswered', false)
  if (!config.allow_direct) return change('allow_direct', 'leaves reads unanswered', true)
  return undefined
}

/** `perSubject` is the `max_msgs_per_subject` that the stream was made with. */
export function checkStream(config: Config, perSubject: number, location: string): void {
  // Servers have added their version since 2.11. This one holds the stream, and need not be the one that was dialled.
  checkVersion(config.metadata?.['_nats.ver'] ?? '2.10 or older', location)
  const fault = faultIn(config, perSubject)
  if (fault) throw new StoreError('store_refused', `The stream ${config.name} at ${location} ${fault}`)
}
