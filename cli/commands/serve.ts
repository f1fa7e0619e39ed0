import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type Server } from 'node:http'
import type { AddressInfo, Socket } from 'node:net'
import { type Command, InvalidArgumentError } from 'commander'
import { UsageError } from '../../index.js'
import { checkAccess } from '../../server/guard.js'
import { createHandler } from '../../server/index.js'
import { safe } from '../../server/text.js'
import { examples, repeated, wholeNumber } from '../arguments.js'
import { loadModule } from '../module.js'
import { note, print, printJson, tint } from '../output.js'
import { stopSignal } from '../signals.js'
import { withAnyStore } from '../store.js'
import { supervise, type WorkerOptions, withWorkerOptions } from '../supervise.js'

const DEFAULT_PORT = 7420
/** How long open responses get to finish. A client that has stopped reading would otherwise hold the server open. */
const DRAIN_MS = 1000

interface ServeOptions extends WorkerOptions {
  port: number
  allowOrigin?: string[]
  allowHost?: string[]
}

function port(text: string): number {
  if (wholeNumber(text) <= 65_535) return Number(text)
  throw new InvalidArgumentError('Give a port up to 65535, or 0 for any that is free.')
}

async function listen(port: number): Promise<Server> {
  const server = createServer().listen({ port, host: '127.0.0.1', backlog: 4096 })
  await once(server, 'listening').catch((cause: NodeJS.ErrnoException) => {
    const why = cause.code === 'EADDRINUSE' ? 'is in use' : `cannot be opened (${cause.code})`
    throw new UsageError('port_unavailable', `Port ${port} ${why}. Choose another with --port.`, { cause })
  })
  return server
}

async function close(server: Server) {
  const timer = setTimeout(() => server.closeAllConnections(), DRAIN_MS)
  await once(server.close(), 'close')
  clearTimeout(timer)
}

async function serve(path: string | undefined, options: ServeOptions) {
  const given = process.env.BELAY_TOKEN || undefined
  // The commands that sessions run inherit this environment, and with the token could answer their own questions.
  delete process.env.BELAY_TOKEN
  const token = given ?? randomBytes(24).toString('base64url')
  const access = { token, origins: options.allowOrigin, hosts: options.allowHost }
  checkAccess(access)
  const module = path === undefined ? undefined : await loadModule(path)
  const server = await listen(options.port)
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`
  // A token that was given may outlive this run, so it stays out of logs.
  const link = given ? url : `${url}#token=${token}`
  const stopping = stopSignal()
  // Until the store is open nothing answers requests. Drop connections, so that a reconnecting page retries.
  const refuse = (socket: Socket) => socket.destroy()
  server.on('connection', refuse)

  await withAnyStore(options, async (store) => {
    const supervisor = module && (await supervise(store, module, options))
    const handler = createHandler({ store, supervisor, ...access })
    server.on('request', handler.listener).off('connection', refuse)
    await (options.json ? printJson({ url, link, token: given ? undefined : token }) : print(link))
    const running = module ? `, and running ${module.loop.name}` : ''
    if (!options.json) note(tint.dim(safe(`Serving ${store.location}${running}. Ctrl-C stops.`)))

    if (!stopping.aborted) await once(stopping, 'abort')
    handler.close()
    await Promise.all([close(server), supervisor?.stop({ grace: options.grace })])
  })
}

export default (command: Command) =>
  withWorkerOptions(command)
    .description(
      'Serves the HTTP API and the inspector on loopback, and prints the link to open. ' +
        'Clients need the token: $BELAY_TOKEN, or else a random one, which is in the link.',
    )
    .argument('[module]', "a loop's module, to also run its sessions as belay worker does")
    .option('--port <n>', 'the port, or 0 for any that is free', port, DEFAULT_PORT)
    .option('--allow-origin <origin>', 'let pages from this origin call the API (repeatable)', repeated)
    .option('--allow-host <name>', 'also answer to this name, behind a proxy (repeatable)', repeated)
    .addHelpText('after', examples('belay serve', 'belay serve agent.js --allow-origin http://localhost:5173'))
    .action(serve)
