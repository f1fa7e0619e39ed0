import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, createServer, type Socket } from 'node:net'
import { ignore } from '../../async/waiting.js'
import type { Entry } from './agent.js'

// An agent runs a hook, and waits for it. The hook sends a token, a line break, its JSON and a NUL to a port on
// loopback, and prints the one line that comes back. bash does that in a few milliseconds, where Node takes forty.

const SEND =
  `bash --norc -pc 'exec 3<>"/dev/tcp/127.0.0.1/$BELAY_HOOK_PORT" && ` +
  `{ echo "$BELAY_HOOK_TOKEN"; cat; printf "\\0"; } >&3 && read -r reply <&3 && printf %s "$reply"'`

/** A hook that times out lets its call run, so this is as long as a timer can be. */
const TIMEOUT_SECONDS = 2_000_000

/** Only exit code 2 stops a prompt or a call. From any other hook it would have the agent go on, so those exit with 0. */
export function hookFor(event: string) {
  const blocks = event === 'UserPromptSubmit' || event === 'PreToolUse'
  const otherwise = blocks ? '{ echo "Belay is not recording, so this cannot go on." >&2; exit 2; }' : 'true'
  return { type: 'command', command: `${SEND} || ${otherwise}`, timeout: TIMEOUT_SECONDS }
}

export const refuseCall = (reason: string) => ({
  hookSpecificOutput: { hookEventName: 'PreToolUse', permissionDecision: 'deny', permissionDecisionReason: reason },
})

export const decidePermission = (approved: boolean, message: string) => ({
  hookSpecificOutput: {
    hookEventName: 'PermissionRequest',
    decision: approved ? { behavior: 'allow' } : { behavior: 'deny', message },
  },
})

/** Calls `handle` for each hook. If that rejects, the hook fails. Its payload is undefined if it is not JSON. */
export async function listenForHooks(handle: (payload: Entry | undefined) => Promise<object | undefined>) {
  const token = randomBytes(16).toString('hex')
  const sockets = new Set<Socket>()

  async function serve(socket: Socket) {
    let request = ''
    for await (const text of socket.setEncoding('utf8').iterator({ destroyOnReturn: false })) {
      const isKnown = request.length > token.length
      request += text
      if (!isKnown && request.length > token.length && !request.startsWith(`${token}\n`)) break
      if (request.length <= token.length || !(text as string).endsWith('\0')) continue
      const reply = await handle(parseJson(request.slice(token.length, -1)))
      return void socket.end(`${reply ? JSON.stringify(reply) : ''}\n`)
    }
    socket.destroy()
  }

  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on('error', ignore).on('close', () => sockets.delete(socket)))
    serve(socket).catch(() => socket.destroy())
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return {
    env: { BELAY_HOOK_PORT: String((server.address() as AddressInfo).port), BELAY_HOOK_TOKEN: token },
    close() {
      server.close()
      for (const socket of sockets) socket.destroy()
    },
  }
}

/** Undefined unless the text is a JSON object. */
export function parseJson(text: string): Entry | undefined {
  try {
    const value: unknown = JSON.parse(text)
    return typeof value === 'object' && value !== null ? value : undefined
  } catch {
    return undefined
  }
}
