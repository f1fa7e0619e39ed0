#!/usr/bin/env node
import { READERS } from './readers.js'

const name = process.argv.slice(2).find((word, at, words) => !word.startsWith('-') && words[at - 1] !== '--store')
await import(READERS.includes(name ?? '') ? './program.bundle.js' : './program.js')
