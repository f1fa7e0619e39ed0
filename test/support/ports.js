import { randomInt } from 'node:crypto'
import { createSocket } from 'node:dgram'
import { once } from 'node:events'
import { createServer } from 'node:net'

const isListening = (socket) => once(socket, 'listening').then(Boolean, () => false)

/**
 * A TCP port that stays this process's own, also while its server restarts. It is below the range that the system
 * hands out, and whoever else calls this finds the UDP port of the same number taken.
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(10_000, 32_000)
    const claim = createSocket('udp4').bind(port, '127.0.0.1').unref()
    if (await isListening(claim)) {
      const probe = createServer().listen(port, '127.0.0.1')
      const isFree = await isListening(probe)
      await new Promise((resolve) => probe.close(resolve))
      if (isFree) return port
    }
    claim.close()
  }
}
