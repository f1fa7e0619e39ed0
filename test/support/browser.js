import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { chromium } from 'playwright-core'
import { PATIENCE } from './async.js'
import { needPackages } from './debian.js'

const NAMES = ['chromium', 'chromium-browser', 'google-chrome']
const APPS = ['Chromium', 'Google Chrome'].map((name) => `/Applications/${name}.app/Contents/MacOS/${name}`)
const HOW_TO_INSTALL = `The tests need Chromium or Chrome. Install one (apt-get install chromium, or
brew install --cask google-chrome), and put it on PATH or name it in CHROMIUM.`
const QUIET = ['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map((what) => `--disable-${what}`)

const onPath = (name) => (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, name))
const findInstalled = () => [...NAMES.flatMap(onPath), ...APPS].find(existsSync)

/** The path of a browser: CHROMIUM, else one that is installed, else Debian's, if this user may install it. */
function chromiumPath() {
  const named = process.env.CHROMIUM
  const found = named ? [named, ...onPath(named)].find(existsSync) : findInstalled()
  if (found) return found
  if (named) throw new Error(`CHROMIUM names ${named}, which is missing. ${HOW_TO_INSTALL}`)
  if (process.getuid() !== 0) throw new Error(HOW_TO_INSTALL)
  needPackages('chromium')
  return findInstalled()
}

export const launchBrowser = () =>
  chromium.launch({ executablePath: chromiumPath(), args: [...QUIET, '--no-first-run'], timeout: PATIENCE })
