// Test hosts in network namespaces, joined by a bridge. The namespaces have no names and no route to anywhere else,
// and the kernel removes each when its last process ends.
import { execFileSync, spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { networkInterfaces } from 'node:os'

const SUBNET = '10.77.0'
const OWN_PROCESSES = ['--pid', '--fork', '--mount-proc', '--kill-child']
/** A command that starts a program where others cannot see whether it has died, as on another machine. */
export const APART = ['unshare', ...OWN_PROCESSES]

/** Runs this script again, as the first process of new namespaces, so that all it starts ends with it. */
export function rerunIsolated(...args) {
  const asRoot = process.getuid() === 0 ? [] : ['--map-root-user']
  const command = [...asRoot, '--net', ...OWN_PROCESSES, process.execPath, ...process.argv.slice(1), ...args]
  const { status, error } = spawnSync('unshare', command, { stdio: 'inherit' })
  if (error) throw new Error('The full soak needs Linux, util-linux, iproute2 and nftables. Try --loopback.')
  return status ?? 1
}

const run = ([program, ...args], input) => execFileSync(program, args, { input })

export function createNetwork() {
  if (Object.keys(networkInterfaces()).length > 0) throw new Error('This is not a new network namespace.')
  const ip = (via, ...commands) => run([...via, 'ip', '-batch', '-'], commands.join('\n'))
  ip([], 'link set lo up', 'link add hub type bridge', `address add ${SUBNET}.1/24 dev hub`, 'link set hub up')
  let last = 1

  return {
    async addHost() {
      const number = ++last
      const holder = spawn('unshare', ['--net', 'sh', '-c', 'echo; read line'], { stdio: ['pipe', 'pipe', 'inherit'] })
      await once(holder.stdout, 'data')
      const host = { address: `${SUBNET}.${number}`, via: ['nsenter', '--net', '--target', `${holder.pid}`] }
      ip([], `link add v${number} type veth peer name eth0 netns ${holder.pid}`, `link set v${number} master hub up`)
      ip(host.via, 'link set lo up', `address add ${host.address}/24 dev eth0`, 'link set eth0 up')
      return host
    },

    /** Silently drops all packets between a host and the others, by default everyone. Returns a way to heal it. */
    cut(host, others = [{ address: `${SUBNET}.0/24` }]) {
      const nft = (rules) => run([...host.via, 'nft', '--file', '-'], rules)
      const addresses = `{ ${others.map(({ address }) => address).join(', ')} }`
      nft(`table ip cut {
        chain arriving { type filter hook input priority 0; ip saddr ${addresses} drop; }
        chain leaving { type filter hook output priority 0; ip daddr ${addresses} drop; }
      }`)
      return () => nft('delete table ip cut')
    },
  }
}
