import type { ComponentChildren } from 'preact'
import { linkTo } from '../route.js'
import type { Connection } from '../stream.js'
import { Icon } from './icon.js'

const THEME = 'belay-theme'
const page = document.documentElement
page.dataset.theme = localStorage.getItem(THEME) ?? ''

/** Going back to the system's theme also goes back to following it. */
function switchTheme() {
  const other = matchMedia('(prefers-color-scheme: dark)').matches ? 'light' : 'dark'
  localStorage.setItem(THEME, (page.dataset.theme = page.dataset.theme === other ? '' : other))
}

const CONNECTIONS = {
  connecting: ['plain', 'Connecting'],
  open: ['good', 'Connected'],
  reconnecting: ['waiting', 'Reconnecting'],
  failed: ['bad', 'Disconnected'],
}

export function Bar({ connection, children }: { connection?: Connection; children?: ComponentChildren }) {
  const [tone, word] = connection ? CONNECTIONS[connection.status] : []
  return (
    <>
      <header class="bar">
        <a class="brand" href={linkTo({})} aria-label="Belay: all sessions">
          <img src="icon.svg" alt="" />
          <span>Belay</span>
        </a>
        <div class="subject">{children}</div>
        {word && (
          <span class="connection" role="status">
            <i class={`lamp ${tone}`} />
            <span>{word}</span>
          </span>
        )}
        <button type="button" class="quiet" aria-label="Switch theme" title="Switch theme" onClick={switchTheme}>
          <Icon name="theme" />
        </button>
      </header>
      {connection?.status === 'reconnecting' && (
        <p class="banner waiting">
          <Icon name="running" />
          The server is not answering. This page will carry on from where it stopped once the server is back.
        </p>
      )}
    </>
  )
}
